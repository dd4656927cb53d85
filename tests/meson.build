cmocka = dependency('cmocka')
everything = [daemon, reader, client, exporter]

foreach source : run_command(list_sources, 'unit/test_*.c', check: true).stdout().split()
  test(fs.stem(source), executable(fs.stem(source), source, dependencies: [cmocka, everything]),
    timeout: 120)
endforeach

# Programs that the system tests and the benchmarks run against our libraries.
foreach source : run_command(list_sources, 'system/tool_*.c', 'bench/tool_*.c', check: true).stdout().split()
  executable(fs.stem(source), source, dependencies: everything)
endforeach

if get_option('fuzz')
  foreach source : run_command(list_sources, 'fuzz/fuzz_*.c', check: true).stdout().split()
    executable(fs.stem(source), source, dependencies: everything, link_args: '-fsanitize=fuzzer')
  endforeach
endif
