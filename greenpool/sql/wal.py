"""Questions about the WAL that both the control process and the workers ask."""

# A standby's control file names its timeline late, so the WAL receiver's word counts too.
STANDBY_TIMELINE = """greatest((pg_control_checkpoint()).timeline_id,
    (pg_control_recovery()).min_recovery_end_timeline, (SELECT received_tli FROM pg_stat_wal_receiver))"""
REPLAYED = f"SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() - '0/0' END, {STANDBY_TIMELINE}"
# The snapshot is taken first, so every commit that it shows lies below the insert position.
PRIMARY_PROGRESS = """
SELECT snapshot, age(pg_snapshot_xmax(snapshot)::xid), pg_current_wal_insert_lsn() - '0/0',
       left(pg_walfile_name(pg_current_wal_insert_lsn()), 8)
FROM pg_current_snapshot() AS snapshot"""
# Also says which transactions have committed, of those in a list and in a range. It may not ask about later ones.
STANDBY_PROGRESS = f"""{REPLAYED}, (
    SELECT string_agg(xid::text, ',')
    FROM CAST(pg_snapshot_xmax(pg_current_snapshot())::text AS int8) AS known,
         LATERAL (SELECT unnest($1::int8[]) UNION ALL SELECT generate_series($2::int8, least($3::int8, known) - 1))
         AS asked (xid)
    WHERE CASE WHEN xid < known THEN pg_xact_status(xid::text::xid8) = 'committed' END)"""
_PAGE_HEADER, _SEGMENT_HEADER = 24, 40


def end_of_wal(insert: int, page: int, segment: int) -> int:
    """The insert position is where the next record will start: past a page's header, which no standby replays."""
    if insert % segment == _SEGMENT_HEADER:
        return insert - _SEGMENT_HEADER
    return insert - _PAGE_HEADER if insert % page == _PAGE_HEADER else insert
