#!/bin/sh
# Debian has runsc, but not its shim for containerd. runc's shim takes a container for ended when
# the process in its pid file ends, and under runsc that is the whole sandbox's. So each container
# but a pod's first gets a `runsc run` of its own, which holds its streams and ends with it.
set -eu
runsc="runsc --root=/run/runsc --platform=ptrace --ignore-cgroups"
while [ "${1#-}" != "$1" ]; do shift 2; done
for id; do :; done
turn=/run/runsc-$id

case $1 in
create) # create --bundle DIRECTORY --pid-file FILE ID
    if grep -q '"io.kubernetes.cri.container-type":"container"' "$3/config.json"; then
        mkfifo "$turn"
        exec 3<&0
        (read -r _ <"$turn" && exec $runsc run --bundle "$3" "$id") <&3 &
        printf %s $! >"$5"
        exit
    fi
    ;;
start)
    if [ -p "$turn" ]; then exec echo >"$turn"; fi
    ;;
kill | delete) # `runsc run` has deleted a container that has ended.
    $runsc "$@" || :
    exit
    ;;
esac
exec $runsc "$@"
