daemon_sources += files(
  'cgroups.c',
  'changes.c',
  'copied_text.c',
  'mapped_file.c',
  'mappings.c',
  'prober.c',
  'process.c',
  'processes.c',
  'procfs.c',
  'reconcile.c',
  'threads.c',
)
