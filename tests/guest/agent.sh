#!/bin/sh
# Runs the host's scripts, one at a time.
# Request: "SECONDS SIZE\n" and a script. Reply: "STATUS OUT_SIZE ERROR_SIZE\n" and both outputs.
tools=/run/agent/bin
export PATH=/usr/sbin:/usr/bin:/sbin:/bin TMPDIR=/run/scratch HOME=/run/scratch LANG=C.UTF-8
cd /run/scratch || exit

while set -- /dev/vport*p1 && [ ! -e "$1" ]; do
    sleep 0.1
done
exec 3<>"$1"
echo ready >&3

count=0
while read -r seconds size <&3; do
    # Files of their own, because what a script leaves running may still write to them.
    count=$((count + 1))
    job=/run/agent/$count
    $tools/head -c "$size" <&3 >"$job"
    $tools/timeout -s KILL "$seconds" /bin/sh "$job" </dev/null >"$job.1" 2>"$job.2" 3>&-
    status=$?
    sizes=$($tools/stat -c %s "$job.1" "$job.2")
    # shellcheck disable=SC2086 # two numbers
    set -- $sizes
    echo "$status $1 $2" >&3
    [ "$1" = 0 ] || $tools/head -c "$1" "$job.1" >&3
    [ "$2" = 0 ] || $tools/head -c "$2" "$job.2" >&3
done
