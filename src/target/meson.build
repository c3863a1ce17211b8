sources += files(
  'agent_file.c',
  'aws.c',
  'aws_account.c',
  'aws_account_file.c',
  'aws_account_remove.c',
  'aws_boot.c',
  'aws_checkup.c',
  'aws_checkup_network.c',
  'aws_checkup_quota.c',
  'aws_door.c',
  'aws_launch.c',
  'aws_plan.c',
  'aws_request.c',
  'aws_stack.c',
  'aws_sweep.c',
  'ec2.c',
  'fit.c',
  'local.c',
  'server.c',
  'ssh.c',
  'ssh_error.c',
  'ssh_share.c',
  'target.c',
)

foreach name, file : {'switch': 'aws_switch.sh', 'boot': 'aws_boot.sh', 'fetch': 'aws_fetch.py'}
  script = 'aws_@0@_script'.format(name)
  sources += custom_target(script, input: file, output: script + '.c', command: [embed_text, script, '@INPUT@', '@OUTPUT@'])
endforeach
