#compdef postern
# The program says what may come next: see cli/complete.c.

local result=1
local -a lines=("${(@f)$(${(Q)~words[1]} --complete "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)}")
local kind=$lines[1]
shift lines

if [[ $kind == command* ]]; then
    local -i skipped=$(( CURRENT - ${kind#command } ))
    shift skipped words
    (( CURRENT -= skipped ))
    _normal -p postern
    return
fi

compset -P 1 '--*='
(( $#lines )) && _describe argument lines && result=0
case $kind in
file) _files && result=0 ;;
directory) _files -/ && result=0 ;;
user) _users && result=0 ;;
interface) _net_interfaces && result=0 ;;
esac
return result
