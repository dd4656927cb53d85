daemon_sources = []
subdir('table')
subdir('formats')
subdir('config')
subdir('pmu')
subdir('binary')
subdir('process')
subdir('runtime')
subdir('unwind')
subdir('shard')
subdir('source')
subdir('store')
subdir('query')
subdir('methods')
subdir('serve')

# The file has the replies. The daemon adds each method's parameters from common/protocol/request.c.
interface = fs.read('serve/io.profd.Query.varlink')
configure_file(output: 'interface.h', configuration: {
  'INTERFACE_DESCRIPTION':
    '"' + interface.replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n') + '"',
})

daemon_dependencies = [formats, runtime_decoders, libb2, libbpf, sqlite, zlib, zstd]
daemon = declare_dependency(
  link_with: static_library('daemon', daemon_sources, bpf_skeletons,
    dependencies: daemon_dependencies,
  ),
  dependencies: daemon_dependencies,
)

executable('profd', 'daemon.c', 'daemon_source.c', 'main.c',
  dependencies: daemon,
  install: true,
  install_dir: get_option('sbindir'),
)

# Defines `reader`: all of profd-reader but its main().
subdir('reader')
executable('profd-reader', 'reader/main.c',
  dependencies: reader,
  install: true,
  install_dir: get_option('libexecdir') / 'profd',
)
