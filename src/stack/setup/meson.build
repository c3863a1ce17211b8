sources += files(
  'choose.c',
  'conda.c',
  'pipconf.c',
  'pyenv.c',
  'pymake.c',
  'reqfile.c',
  'shelf.c',
  'toml.c',
  'uv.c',
  'uvget.c',
  'venv.c',
  'wants.c',
)
