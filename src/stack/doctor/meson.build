sources += files(
  'chain.c',
  'chain_python.c',
  'diagnose.c',
  'doctor.c',
  'gpu_use.c',
  'live.c',
  'preflight.c',
  'remedy.c',
  'remedy_python.c',
  'report.c',
  'report_facts.c',
  'rules_apt.c',
  'rules_container.c',
  'rules_driver.c',
  'rules_generation.c',
  'rules_libcuda.c',
  'rules_loader.c',
  'rules_module.c',
  'rules_nvcc.c',
  'rules_packages.c',
  'rules_visibility.c',
  'rules_xla.c',
)

embed_text = find_program('../../../scripts/embed_text.py')
sources += custom_target('live-script', input: 'live.py', output: 'live_script.c', command: [embed_text, 'live_script', '@INPUT@', '@OUTPUT@'])
