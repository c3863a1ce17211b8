sources += files(
  'builds.c',
  'packages.c',
)
