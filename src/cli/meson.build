sources += files(
  'call.c',
  'cmd_init.c',
  'help.c',
  'table.c',
  'term.c',
  'verbs.c',
)
