daemon_sources = files(run_command(list_sources,
  'config*.c', 'binary/*.c', 'pmu/*.c', 'process/*.c', 'query/*.c', 'serve/*.c', 'shard/*.c',
  'source/*.c', 'source/*/*.c', 'store/*.c', 'unwind/*.c',
  check: true).stdout().split())

interface = fs.read('serve/io.profd.Query.varlink')
configure_file(output: 'interface.h', configuration: {
  'INTERFACE_DESCRIPTION':
    '"' + interface.replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n') + '"',
})

daemon_dependencies = [common, libb2, libbpf, libpfm, sqlite, zstd]
daemon = declare_dependency(
  link_with: static_library('daemon', daemon_sources, bpf_skeletons,
    dependencies: daemon_dependencies,
  ),
  dependencies: daemon_dependencies,
)

if fs.exists('main.c')
  executable('profd', run_command(list_sources, 'main.c', 'daemon*.c', check: true).stdout().split(),
    dependencies: daemon,
    install: true,
    install_dir: get_option('sbindir'),
  )
endif

reader = dependency('', required: false)
if fs.exists('reader/meson.build')
  # Defines `reader`: all of profd-reader but its main().
  subdir('reader')
  executable('profd-reader', 'reader/main.c',
    dependencies: reader,
    install: true,
    install_dir: get_option('libexecdir') / 'profd',
  )
endif
