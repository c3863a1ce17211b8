sources += files(
  'advice.c',
  'details.c',
  'explain.c',
  'lines.c',
  'pattern.c',
  'rank.c',
  'scan.c',
)
