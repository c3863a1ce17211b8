project(
  'gpurig',
  'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>= 0.61',
  default_options: ['c_std=gnu17', 'warning_level=2'],
)

cc = meson.get_compiler('c')

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DGPURIG_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-Wconversion',
    '-Wformat=2',
    '-Wimplicit-fallthrough',
    '-Wmissing-prototypes',
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wundef',
    '-Wvla',
    '-Wwrite-strings',
    # Rows of tables leave their last members zero.
    '-Wno-missing-field-initializers',
  ),
  language: 'c',
)

libraries = [
  cc.find_library('m'),
  dependency('jansson'),
  dependency('libelf'),
  dependency('libpcre2-8'),
  dependency('libxxhash'),
  dependency('sqlite3'),
  dependency('threads'),
  dependency('yaml-0.1'),
]

subdir('src')
subdir('data')

core_library = static_library('gpurig', sources, include_directories: includes, dependencies: libraries)
core = declare_dependency(link_with: core_library, include_directories: includes, dependencies: libraries)

gpurig = executable('gpurig', 'src/cli/main.c', dependencies: core, install: true)

cmocka = dependency('cmocka', required: false)
if cmocka.found()
  subdir('tests/unit')
endif
