sources += files(
  'cuda.c',
  'gpu.c',
  'libraries.c',
  'table.c',
  'version.c',
)
