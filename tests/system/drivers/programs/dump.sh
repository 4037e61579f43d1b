# A parallel dump and a parallel restore give the same database. They connect as PGHOST and its kin say.
set -euo pipefail
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
contents() { pg_dump "$@" | grep -v '^\\\(un\)\?restrict' | md5sum; }

pgbench --initialize --quiet --foreign-keys --partitions=4
psql -Xq -v ON_ERROR_STOP=1 -c "CREATE VIEW rich AS SELECT aid FROM pgbench_accounts WHERE abalance > 0" \
    -c "SELECT lo_from_bytea(4242, 'a large object')" >/dev/null
pg_dump --format=directory --jobs=3 --file="$folder/dump"
createdb copy
pg_restore --exit-on-error --jobs=3 --dbname=copy "$folder/dump"
echo "original: $(contents)"
echo "copy: $(contents copy)"
dropdb copy
