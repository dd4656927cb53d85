#compdef profctl
# Zsh completion for profctl. The candidates come from profctl's own option tables.

local -a lines candidates
local line

lines=(${(f)"$(${~words[1]} --complete "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)"})
if [[ $lines[1] == :files ]]; then
    compset -P '--[a-z-]#='
    _files
    return
fi

for line in $lines; do
    candidates+=("${${line//:/\\:}/$'\t'/:}")
done
_describe profctl candidates
