embed_table = find_program('../scripts/embed_table.py')

# data/NAME.tsv becomes `const struct known_table NAME_table`, with '_' for '-'.
foreach name : [
  'architectures',
  'builds',
  'chips',
  'conda',
  'cuda',
  'cuda-libraries',
  'cudnn',
  'framework-needs',
  'gpus',
  'log-causes',
  'log-details',
  'log-patterns',
  'log-signs',
  'uv',
  'xids',
]
  sources += custom_target(name + '-table', input: name + '.tsv', output: name + '.c', command: [embed_table, '@INPUT@', '@OUTPUT@'])
endforeach
