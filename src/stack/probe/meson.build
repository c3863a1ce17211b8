sources += files(
  'gpus.c',
  'gpus_json.c',
  'gpus_owner.c',
  'root.c',
)
