sources += files(
  'outcome.c',
  'reconcile.c',
  'watch.c',
)
