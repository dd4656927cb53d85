script = fs.read('flame_script.js')
client_generated += configure_file(output: 'flame_script.h', configuration: {
  'FLAME_SCRIPT':
    '"' + script.replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n') + '"',
})
