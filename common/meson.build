common_sources = files(run_command(list_sources, '*.c', '*/*.c', check: true).stdout().split())

common_dependencies = [json_c, libm, libsystemd, threads, xxhash]
common = declare_dependency(
  link_with: static_library('common', common_sources,
    include_directories: top,
    dependencies: common_dependencies,
  ),
  include_directories: top,
  dependencies: common_dependencies,
)
