profile_proto = custom_target('profile.pb-c',
  input: 'profile.proto',
  output: ['profile.pb-c.c', 'profile.pb-c.h'],
  command: [
    find_program('protoc-c'), '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@', '@INPUT@',
  ],
)

pprof_dependencies = [common, dependency('libprotobuf-c'), zlib]
pprof = declare_dependency(
  link_with: static_library('pprof', 'pprof.c', 'gzip.c', profile_proto,
    dependencies: pprof_dependencies,
  ),
  dependencies: pprof_dependencies,
)
