sources += files(
  'diagnose.c',
)
