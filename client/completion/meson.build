install_data('profctl.bash',
  rename: 'profctl',
  install_dir: get_option('datadir') / 'bash-completion' / 'completions',
)

# Debian's zsh looks for packaged completions in a directory of its own.
zsh_directory = get_option('prefix') == '/usr' ? 'vendor-completions' : 'site-functions'
install_data('profctl.zsh',
  rename: '_profctl',
  install_dir: get_option('datadir') / 'zsh' / zsh_directory,
)
