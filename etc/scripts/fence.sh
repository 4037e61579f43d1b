#!/bin/sh
# Powers a host off through a fence agent (Debian's package fence-agents), and then on again.
#
#   fence_command = '/etc/greenpool/fence.sh %h'
#   wd_fencing = on
#
# Usage: fence.sh [--status] HOST [FOLDER]
#
# FOLDER/HOST.conf, by default in /etc/greenpool/fence, names the agent and holds its options, one to a line, as the
# section "STDIN PARAMETERS" of the agent's manual lists them. Only greenpool's account should be able to read it.
#
#   agent=fence_ipmilan        agent=fence_apc        agent=fence_virsh
#   ip=198.51.100.11           ip=198.51.100.2        ip=198.51.100.3
#   lanplus=1                  plug=3                 plug=db0
#   username=fence             username=fence         username=fence
#   password=...               password=...           identity_file=/var/lib/postgresql/.ssh/fence
#   power_wait=0
#
# With the line action=off, the host stays off. --status only asks the device, to try the file out.
set -eu
PATH=$PATH:/usr/sbin:/sbin

fail() {
    printf 'fence.sh: %s\n' "$1" >&2
    exit 1
}

only_status=
if [ "${1-}" = --status ]; then
    only_status=yes
    shift
fi
host=${1-}
case $host in
'' | */*) fail "usage: fence.sh [--status] HOST [FOLDER]" ;;
esac
file=${2:-/etc/greenpool/fence}/$host.conf
[ -f "$file" ] && [ -r "$file" ] || fail "cannot read $file"

option() {
    sed -n "s/^[[:space:]]*$1[[:space:]]*=[[:space:]]*//p" <"$file" | sed -n '$s/[[:space:]]*$//p'
}

agent=$(option agent)
[ -n "$agent" ] || fail "$file has no line agent=..."
command -v -- "$agent" >/dev/null || fail "the agent $agent, which $file names, is not installed"
action=$(option action)
case $action in
'' | reboot | off) ;;
*) fail "in $file, action must be reboot or off" ;;
esac

# The options go by standard input, so that no password shows in the list of processes.
ask() {
    {
        sed -E '/^[[:space:]]*(agent|action)[[:space:]]*=/d' <"$file"
        printf '\naction=%s\n' "$1"
    } | "$agent"
}

if [ "$only_status" ]; then
    status=0
    ask status || status=$?
    [ "$status" = 0 ] || [ "$status" = 2 ] || fail "$agent cannot tell whether $host is on" # 2 means off
    exit 0
fi

# Not the agent's own reboot: only "off" is always verified, and the takeover need not wait for the rest.
ask off || fail "$agent could not power $host off"
if [ "$action" != off ]; then
    { ask on || fail "$agent could not power $host on again"; } </dev/null &
fi
