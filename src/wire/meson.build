sources += files(
  'frame.c',
  'link.c',
)
