prefix = get_option('prefix')
paths = {'bindir': prefix / get_option('bindir'), 'sbindir': prefix / get_option('sbindir')}
unit_directory = 'lib' / 'systemd' / 'system'

foreach unit : ['profd.service', 'profd-exporter.service']
  configure_file(input: unit + '.in', output: unit, configuration: paths, install_dir: unit_directory)
endforeach
install_data('profd.socket', install_dir: unit_directory)
install_data('profd.sysusers', rename: 'profd.conf', install_dir: 'lib' / 'sysusers.d')

# Not into /etc, where installing again would overwrite an operator's edits.
install_data('profd.conf', 'profd-exporter.env', 'profd.rules.yml',
  install_dir: get_option('datadir') / 'profd',
)
