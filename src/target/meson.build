sources += files(
  'agent_file.c',
  'fit.c',
  'local.c',
  'server.c',
  'ssh.c',
  'ssh_error.c',
  'ssh_share.c',
  'target.c',
)
