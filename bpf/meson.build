clang = find_program('clang')
bpftool = find_program('bpftool', dirs: ['/usr/sbin', '/sbin'])
multiarch = run_command(clang, '-print-multiarch', check: false).stdout().strip()

bpf_skeletons = []
foreach source : ['sampler.bpf.c', 'waits.bpf.c']
  name = source.split('.')[0]
  object = custom_target(name + '.bpf.o',
    input: source,
    output: name + '.bpf.o',
    depfile: name + '.bpf.d',
    command: [
      clang, '-target', 'bpf', '-mcpu=v3', '-std=gnu11', '-O2', '-g', '-D__TARGET_ARCH_x86',
      '-Wall', '-Wextra', '-Werror', '-Wno-unused-parameter',
      '-ffile-prefix-map=' + meson.project_source_root() + '/=',
      '-I' + meson.project_source_root(), '-idirafter', '/usr/include' / multiarch,
      '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@',
    ],
  )
  # Linking leaves BTF and drops DWARF, which the daemon would otherwise carry in memory.
  linked = custom_target(name + '.linked.o',
    input: object,
    output: name + '.linked.o',
    command: [bpftool, 'gen', 'object', '@OUTPUT@', '@INPUT@'],
  )
  bpf_skeletons += custom_target(name + '.skel.h',
    input: linked,
    output: name + '.skel.h',
    command: [bpftool, 'gen', 'skeleton', '@INPUT@', 'name', name + '_bpf'],
    capture: true,
  )
endforeach
