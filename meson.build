project('profd', 'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>= 1.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'werror=true', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
fs = import('fs')
top = include_directories('.')

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DPROFD_VERSION="@0@"'.format(meson.project_version()),
  '-Wmissing-prototypes',
  '-Wno-unused-parameter',
  '-Wshadow',
  '-ffunction-sections',
  language: 'c',
)
add_project_link_arguments('-Wl,--gc-sections', language: 'c')

json_c = dependency('json-c')
libb2 = dependency('libb2')
libbpf = dependency('libbpf', version: '>= 1.1')
libm = cc.find_library('m')
libsystemd = dependency('libsystemd')
sqlite = dependency('sqlite3')
threads = dependency('threads')
xxhash = dependency('libxxhash')
zlib = dependency('zlib')
zstd = dependency('libzstd')

if cc.has_header('perfmon/pfmlib.h', required: get_option('libpfm'))
  add_project_arguments('-DHAVE_LIBPFM', language: 'c')
endif

subdir('common')
subdir('bpf')
subdir('daemon')
subdir('client')
subdir('units')
subdir('man')
if get_option('tests')
  subdir('tests')
endif
