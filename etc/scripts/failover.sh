#!/bin/sh
# Promotes the standby that greenpool names, by SQL. It runs on greenpool's host.
#
#   failover_command = '/etc/greenpool/failover.sh %d %P %H %r'
#
# The role needs the right to call pg_promote(); its password belongs in ~/.pgpass.
# failover_method = builtin does more than this with no script.
set -eu

failed=$1 old_primary=$2 new_host=$3 new_port=$4

[ "$failed" = "$old_primary" ] || exit 0 # a standby has failed: there is nothing to promote
if [ -z "$new_host" ]; then
    echo "failover.sh: no node is left to promote" >&2
    exit 1
fi

export PGCONNECT_TIMEOUT=10
exec psql -XqAtw -h "$new_host" -p "$new_port" -U "${PGUSER:-postgres}" -d postgres -o /dev/null \
    -c 'SELECT CASE WHEN pg_is_in_recovery() THEN pg_promote(false) END'
