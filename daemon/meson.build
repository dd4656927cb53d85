daemon_sources = files(
  'config.c', 'config_arguments.c', 'config_file.c', 'config_options.c', 'config_values.c',
  'binary/binaries.c', 'binary/binary.c', 'binary/cache.c', 'binary/cache_trim.c',
  'binary/content.c', 'binary/debug_files.c', 'binary/debug_names.c', 'binary/elf_session.c',
  'binary/ingest.c', 'binary/jit.c', 'binary/kallsyms.c', 'binary/kernel.c', 'binary/kernel_code.c',
  'binary/kernel_load.c', 'binary/kernel_recorded.c', 'binary/kernel_tables.c', 'binary/loader.c',
  'binary/locate.c', 'binary/memo.c', 'binary/perf_map.c',
  'binary/problems.c', 'binary/readers.c', 'binary/roots.c',
  'binary/symbol_file.c', 'binary/symbol_file_reading.c',
  'pmu/event.c', 'pmu/generic.c', 'pmu/open.c', 'pmu/pmus.c', 'pmu/terms.c', 'pmu/vendor.c',
  'process/cgroup_path.c', 'process/cgroups.c', 'process/changes.c', 'process/mappings.c',
  'process/origin.c', 'process/prober.c', 'process/process.c', 'process/processes.c',
  'process/procfs.c', 'process/reconcile.c',
  'query/annotate.c', 'query/annotate_choose.c', 'query/annotate_cycles.c',
  'query/annotate_write.c', 'query/diff.c', 'query/filter.c', 'query/functions.c',
  'query/hist.c', 'query/hist_graph.c',
  'query/keys.c', 'query/ledger.c', 'query/list.c', 'query/lock.c', 'query/lock_class.c',
  'query/lock_describe.c', 'query/lock_fold.c', 'query/lock_identity.c', 'query/name_match.c',
  'query/names.c', 'query/names_lines.c', 'query/names_notes.c', 'query/packed.c', 'query/query.c',
  'query/report.c', 'query/select.c', 'query/select_event.c', 'query/session.c', 'query/stacks.c',
  'query/stat.c', 'query/status.c', 'query/tally.c', 'query/timeline.c',
  'serve/access.c', 'serve/connection.c', 'serve/listener.c', 'serve/request.c', 'serve/server.c',
  'shard/fold.c', 'shard/merge.c', 'shard/resolve.c', 'shard/sample.c', 'shard/shard.c',
  'shard/table.c', 'shard/window.c',
  'source/record.c',
  'source/live/counting.c', 'source/live/intake.c', 'source/live/live.c', 'source/live/programs.c',
  'source/live/ring.c', 'source/live/sampled_event.c', 'source/live/sampling.c',
  'source/live/scope.c', 'source/live/sideband.c', 'source/live/status.c', 'source/live/worker.c',
  'source/perfdata/contention.c', 'source/perfdata/file_header.c', 'source/perfdata/input.c',
  'source/perfdata/order.c', 'source/perfdata/perfdata.c', 'source/perfdata/recording.c',
  'source/perfdata/replay.c', 'source/perfdata/sample_record.c', 'source/perfdata/stream.c',
  'source/perfdata/summary.c', 'source/perfdata/tracing.c',
  'source/waits/decoder.c', 'source/waits/probe.c', 'source/waits/sleeps.c', 'source/waits/waits.c',
  'store/block.c', 'store/database.c', 'store/decode.c', 'store/disk.c', 'store/encode.c',
  'store/history.c', 'store/pack.c', 'store/retention.c', 'store/rollup.c', 'store/status.c',
  'store/thin.c', 'store/visit.c',
  'unwind/extents.c', 'unwind/publisher.c', 'unwind/unwind.c',
)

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
