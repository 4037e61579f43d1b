"""Questions about the WAL that both the control process and the workers ask."""

# A standby's control file names its timeline late, so the WAL receiver's word counts too.
STANDBY_TIMELINE = """greatest((pg_control_checkpoint()).timeline_id,
    (pg_control_recovery()).min_recovery_end_timeline, (SELECT received_tli FROM pg_stat_wal_receiver))"""
REPLAYED = f"SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() - '0/0' END, {STANDBY_TIMELINE}"
_PAGE_HEADER, _SEGMENT_HEADER = 24, 40


def end_of_wal(insert: int, page: int, segment: int) -> int:
    """The insert position is where the next record will start: past a page's header, which no standby replays."""
    if insert % segment == _SEGMENT_HEADER:
        return insert - _SEGMENT_HEADER
    return insert - _PAGE_HEADER if insert % page == _PAGE_HEADER else insert
