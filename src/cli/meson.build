sources += files(
  'call.c',
  'cmd_doctor.c',
  'cmd_init.c',
  'diagnosis.c',
  'diagnosis_markdown.c',
  'help.c',
  'table.c',
  'term.c',
  'verbs.c',
)
