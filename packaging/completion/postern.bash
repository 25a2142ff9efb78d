# shellcheck shell=bash
# bash completion for postern. The program says what may come next: see cli/complete.c.

_postern() {
    local current=$2 words=() word glue='' lines how=()

    # bash splits words at = and :, and postern wants them whole.
    for word in "${COMP_WORDS[@]:1:COMP_CWORD}"; do
        if [[ $word == [=:] || $glue ]] && ((${#words[@]})); then
            words[-1]+=$word
        else
            words+=("$word")
        fi
        [[ $word == [=:] ]] && glue=yes || glue=''
    done
    mapfile -t lines < <("${1/#\~/$HOME}" --complete "${words[@]}" 2>/dev/null)

    case ${lines[0]-} in
    'command 1') how=(-c) ;;
    command* | file) how=(-f) ;;
    directory) how=(-d) ;;
    user) how=(-u) ;;
    esac
    [[ ${how[0]-} == -[fd] ]] && compopt -o filenames
    lines=("${lines[@]:1}")
    mapfile -t COMPREPLY < <(compgen "${how[@]}" -W "${lines[*]%%:*}" -- "$current")
}

complete -F _postern postern
