cmocka = dependency('cmocka')
everything = [daemon, reader, client, exporter]

unit_tests = [
  'binaries',
  'cgroup_path',
  'client_text',
  'codec',
  'common',
  'comparison',
  'config',
  'explain',
  'extents',
  'hazard',
  'hist',
  'history',
  'history_faults',
  'history_format',
  'json_writer',
  'loader',
  'lock_type',
  'memory',
  'merge',
  'options',
  'process_scan',
  'processes',
  'publisher',
  'reader_client',
  'rises',
  'tables',
  'timespan',
  'unwind_step',
  'versions',
  'waits',
  'weave',
]
foreach name : unit_tests
  test(name,
    executable('test_' + name, 'unit' / 'test_' + name + '.c', dependencies: [cmocka, everything]),
    timeout: 120,
  )
endforeach

# Programs that the system tests and the benchmarks run against our libraries.
tools = [
  'system/tool_crowd.c',
  'system/tool_events.c',
  'system/tool_python_lines.c',
  'system/tool_reader.c',
  'system/tool_sandbox.c',
  'system/tool_stacks.c',
  'bench/tool_history.c',
  'bench/tool_scale.c',
]
foreach source : tools
  executable(fs.stem(source), source, dependencies: everything)
endforeach

fuzz_targets = [
  'command_line',
  'config',
  'elf',
  'events',
  'history_block',
  'jitdump',
  'kallsyms',
  'perf_map',
  'perfdata',
  'python_lines',
  'runtime',
  'source',
  'tables',
  'timespan',
  'v8_builtins',
  'varlink',
]
if get_option('fuzz')
  foreach name : fuzz_targets
    executable('fuzz_' + name, 'fuzz' / 'fuzz_' + name + '.c',
      dependencies: everything,
      link_args: '-fsanitize=fuzzer',
    )
  endforeach
endif
