"""The cache of query results."""

from greenpool.config.kinds import BIGINT_MAX, Boolean, Choice, Integer, Text
from greenpool.config.param import RELOAD, RESTART, Param
from greenpool.config.patterns import PatternList


class QueryCacheParams:
    """Query cache"""

    memory_cache_enabled = Param(Boolean(), "off", RESTART, "Answers repeated reads from memory.")
    memqcache_method = Param(Choice("shmem", "memcached", numbers=(1, 2)), "shmem", RESTART, "What holds the results.")
    memqcache_memcached_host = Param(Text(), "localhost", RESTART, "memcached's host, or the path of its socket.")
    memqcache_memcached_port = Param(Integer(0, 65535), 11211, RESTART, "Its port.")
    memqcache_total_size = Param(Integer(0, BIGINT_MAX, "B"), "64MB", RESTART, "The room for results in shared memory.")
    memqcache_max_num_cache = Param(Integer(), 1_000_000, RESTART, "The most results that shared memory holds.")
    memqcache_expire = Param(Integer(unit="s"), 0, RESTART, "How long a result is used; 0 no limit.")
    memqcache_max_staleness = Param(
        Integer(unit="s"),
        15,
        RELOAD,
        "How long a write that bypasses greenpool may stay unseen by the cache; 0 no limit.",
        own=True,
    )
    memqcache_auto_cache_invalidation = Param(
        Boolean(), "on", RELOAD, "A write to a table removes the results that came from it."
    )
    memqcache_maxcache = Param(Integer(unit="B"), "400kB", RESTART, "The largest result to keep.")
    memqcache_cache_block_size = Param(
        Integer(512, unit="B"),
        "1MB",
        RESTART,
        "The unit in which Pgpool-II makes room.",
        inert="results are stored and evicted one at a time, not in blocks",
    )
    memqcache_oiddir = Param(
        Text(),
        "/var/log/pgpool/oiddir",
        RESTART,
        "Where Pgpool-II notes each table's results.",
        inert="the query cache keeps no files",
    )
    cache_safe_memqcache_table_list = Param(PatternList(), "", RELOAD, "Views and unlogged tables to cache too.")
    cache_unsafe_memqcache_table_list = Param(PatternList(), "", RELOAD, "Tables and views whose reads are not cached.")
