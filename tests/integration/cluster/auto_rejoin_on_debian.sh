#!/bin/bash
# Two clusters as pg_createcluster makes them, through a switchover and a failover. It prints greenpool's log.
# Run it only in namespaces of its own, as test_auto_rejoin.py does. The argument is the Python that has greenpool.
set -eu
python=$1
ip link set lo up
for folder in /etc/postgresql /var/lib/postgresql /var/log/postgresql /run; do
    mount -t tmpfs -o mode=755 none "$folder"
done
install -d -o postgres -g postgres /run/postgresql /run/greenpool /var/lib/postgresql
cd /run/greenpool
trap 'cat greenpool.log; tail -n 15 /var/log/postgresql/*' EXIT

as_postgres() { setpriv --reuid=postgres --regid=postgres --init-groups --reset-env "$@"; }
greenpool() { as_postgres "$python" -m greenpool -f /run/greenpool/pgpool.conf "$@"; }
sql() { as_postgres psql -XqAt -p "$1" -c "$2"; }
await() {
    for _ in $(seq 600); do
        [ "$(sql "$1" "$2" 2>&1)" != "$3" ] || return 0
        sleep 0.1
    done
    echo "on port $1, \"$2\" never gave \"$3\""
    return 1
}
await_attached() {
    for _ in $(seq 600); do
        [ "$(grep -c ') is attached' greenpool.log)" -lt "$1" ] || return 0
        sleep 0.1
    done
    return 1
}

version=$(find /usr/lib/postgresql -name initdb | cut -d/ -f5 | sort -n | tail -n 1)
for n in 0 1; do
    pg_createcluster "$version" "db$n" -p "543$n" -o wal_log_hints=on -o wal_keep_size=64MB -- --no-sync
done
pg_ctlcluster "$version" db0 start
sql 5430 "CREATE ROLE greenpool LOGIN SUPERUSER REPLICATION PASSWORD 's3cret ''word'; CREATE TABLE t (i int)"
rm -r "/var/lib/postgresql/$version/db1"
as_postgres env "PGPASSWORD=s3cret 'word" pg_basebackup -d 'host=127.0.0.1 port=5430 user=greenpool application_name=db1' \
    -D "/var/lib/postgresql/$version/db1" -R -c fast --no-sync
pg_ctlcluster "$version" db1 start

echo "greenpool:s3cret 'word" | install -m 600 -o postgres /dev/stdin pool_passwd
cat >pgpool.conf <<END
work_dir = '/run/greenpool'
pid_file_name = '/run/greenpool/greenpool.pid'
unix_socket_directories = '/run/postgresql'
pcp_socket_dir = '/run/postgresql'
worker_processes = 1
sr_check_user = 'greenpool'
recovery_user = 'greenpool'
health_check_period = 1
failover_method = builtin
auto_rejoin = on
END
for n in 0 1; do
    cat >>pgpool.conf <<END
backend_hostname$n = '127.0.0.1'
backend_port$n = 543$n
backend_weight$n = 1
backend_application_name$n = 'db$n'
backend_data_directory$n = '/var/lib/postgresql/$version/db$n'
END
done
greenpool -n >greenpool.log 2>&1 &
await_synchronous() {
    for _ in $(seq 100); do
        ! greenpool status --json | tr -d ' \n' | grep -qF "\"synchronous\":[$1]" || return 0
        sleep 0.3
    done
    return 1
}

await_synchronous 1
greenpool switchover 1
await_attached 1
await_synchronous 0
sql 5431 'INSERT INTO t VALUES (1)'
kill -KILL "$(head -n 1 "/var/lib/postgresql/$version/db1/postmaster.pid")"
await_attached 2
greenpool stop

await 5431 'SELECT pg_is_in_recovery(), count(*) FROM t' 't|1'
await 5430 'SELECT application_name, state FROM pg_stat_replication' 'db1|streaming'
[ "$(pg_lsclusters -h | awk '{printf "%s ", $4}')" = 'online online,recovery ' ]
[ ! -e "/var/lib/postgresql/$version/db1/server.log" ]
