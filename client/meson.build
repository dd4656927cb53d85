client_sources = files(
  'annotate.c', 'annotate_arrows.c', 'annotate_source.c', 'annotate_view.c', 'command_line.c',
  'complete.c', 'connection.c', 'diff.c', 'export.c', 'flamegraph.c', 'help.c', 'list.c', 'lock.c',
  'lock_options.c', 'lock_table.c', 'options.c', 'output.c', 'record.c', 'report.c', 'stacks.c',
  'stat.c', 'status.c', 'timeline.c', 'top.c', 'top_views.c',
  'render/entry.c', 'render/flame.c', 'render/flame_svg.c', 'render/format.c', 'render/grid.c',
  'render/header.c', 'render/json_output.c', 'render/rate.c', 'render/screen.c', 'render/tree.c',
)

# Defines `pprof`, which profctl and the exporter share.
subdir('pprof')
client_generated = []
subdir('render')

client_dependencies = [common, dependency('ncursesw'), pprof]
client = declare_dependency(
  link_with: static_library('client', client_sources, client_generated,
    dependencies: client_dependencies,
  ),
  dependencies: client_dependencies,
)
executable('profctl', 'main.c', dependencies: client, install: true)

# Defines `exporter`: all of profd-exporter but its main().
subdir('exporter')
executable('profd-exporter', 'exporter/main.c', dependencies: exporter, install: true)

subdir('completion')
