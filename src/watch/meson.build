sources += files(
  'reconcile.c',
  'watch.c',
)
