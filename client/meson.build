client_sources = []
foreach source : run_command(list_sources, '*.c', 'render/*.c', check: true).stdout().split()
  if source != 'main.c'
    client_sources += files(source)
  endif
endforeach

# Defines `pprof`, which profctl and the exporter share.
pprof = dependency('', required: false)
if fs.exists('pprof/meson.build')
  subdir('pprof')
endif

client_generated = []
if fs.exists('render/meson.build')
  subdir('render')
endif

client_dependencies = [common, dependency('ncursesw'), pprof]
client = declare_dependency(
  link_with: static_library('client', client_sources, client_generated,
    dependencies: client_dependencies,
  ),
  dependencies: client_dependencies,
)

if fs.exists('main.c')
  executable('profctl', 'main.c', client_sources, client_generated,
    dependencies: client_dependencies, install: true)
endif

exporter = dependency('', required: false)
if fs.exists('exporter/meson.build')
  # Defines `exporter`: all of profd-exporter but its main().
  subdir('exporter')
  executable('profd-exporter', 'exporter/main.c', dependencies: exporter, install: true)
endif
if fs.exists('completion/meson.build')
  subdir('completion')
endif
