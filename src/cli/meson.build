sources += files(
  'call.c',
  'help.c',
  'table.c',
  'term.c',
  'verbs.c',
)
