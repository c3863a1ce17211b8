sources += files(
  'root.c',
)
