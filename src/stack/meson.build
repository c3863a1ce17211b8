subdir('probe')
subdir('solve')
subdir('doctor')
subdir('setup')
