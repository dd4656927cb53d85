# shellcheck shell=bash
# Bash completion for profctl. The candidates come from profctl's own option tables.

_profctl() {
    local line=${COMP_LINE:0:COMP_POINT} candidate typed head
    local -a words

    # COMP_WORDS is also split at = and :, which would take "--types=rwsem:R" apart.
    read -ra words <<<"$line"
    [[ $line == *[[:space:]] ]] && words+=("")
    typed=${words[-1]}
    # Readline replaces only $2, the end of the word.
    head=${typed%"$2"}

    COMPREPLY=()
    while IFS=$'\t' read -r candidate _; do
        if [[ $candidate == :files ]]; then
            compopt -o default 2>/dev/null
        else
            COMPREPLY+=("${candidate#"$head"}")
        fi
    done < <("${1/#\~/$HOME}" --complete "${words[@]:1}" 2>/dev/null)
}

complete -F _profctl profctl
