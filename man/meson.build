lowdown = find_program('lowdown')

foreach source : run_command(list_sources, '*.[0-9].md', check: true).stdout().split()
  page = fs.stem(source)
  section = page.split('.')[-1]
  custom_target(page,
    input: source,
    output: page,
    command: [
      lowdown, '-s', '-tman', '--parse-no-super', '--out-no-smarty',
      '-M', 'title=' + fs.stem(page).to_upper(), '-M', 'section=' + section,
      '-M', 'source=profd ' + meson.project_version(), '-o', '@OUTPUT@', '@INPUT@',
    ],
    install: true,
    install_dir: get_option('mandir') / 'man' + section,
  )
endforeach
