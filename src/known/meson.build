sources += files(
  'cuda.c',
  'gpu.c',
  'table.c',
  'version.c',
)
