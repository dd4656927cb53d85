common_sources = files(
  'buffer.c', 'comparison.c', 'cpu_set.c', 'error.c', 'hash.c', 'io.c', 'json.c',
  'listing.c', 'lock_field.c', 'lock_type.c', 'log.c', 'map.c', 'report_line.c', 'size.c',
  'sort_key.c', 'string_pool.c', 'text.c', 'timespan.c', 'varlink.c', 'vector.c',
  'tables/code.c', 'tables/facts.c', 'tables/flat.c', 'tables/lines.c', 'tables/reader.c',
  'tables/rows.c', 'tables/symbols.c',
)

common_dependencies = [json_c, libm, libsystemd, threads, xxhash]
common = declare_dependency(
  link_with: static_library('common', common_sources,
    include_directories: top,
    dependencies: common_dependencies,
  ),
  include_directories: top,
  dependencies: common_dependencies,
)
