"""The cache of query results."""

from greenpool.config.kinds import BIGINT_MAX, Boolean, Choice, Integer, Text
from greenpool.config.param import RELOAD, RESTART, Area, Param
from greenpool.config.patterns import PatternList

_NO_CACHE = "this version has no query cache, so every read goes to a server"


class QueryCache(Area):
    """Query cache"""

    memory_cache_enabled = Param(Boolean(), "off", RESTART, "Answers repeated reads from memory.", inert=_NO_CACHE)
    memqcache_method = Param(
        Choice("shmem", "memcached", numbers=(1, 2)), "shmem", RESTART, "What holds the results.", inert=_NO_CACHE
    )
    memqcache_memcached_host = Param(Text(), "localhost", RESTART, "Where memcached runs.", inert=_NO_CACHE)
    memqcache_memcached_port = Param(Integer(0, 65535), 11211, RESTART, "Its port.", inert=_NO_CACHE)
    memqcache_total_size = Param(
        Integer(0, BIGINT_MAX, "B"), "64MB", RESTART, "The size of the cache in shared memory.", inert=_NO_CACHE
    )
    memqcache_max_num_cache = Param(Integer(), 1_000_000, RESTART, "How many results it holds.", inert=_NO_CACHE)
    memqcache_expire = Param(Integer(unit="s"), 0, RESTART, "How long a result is used; 0 no limit.", inert=_NO_CACHE)
    memqcache_auto_cache_invalidation = Param(
        Boolean(), "on", RELOAD, "A write to a table removes the results that came from it.", inert=_NO_CACHE
    )
    memqcache_maxcache = Param(Integer(unit="B"), "400kB", RESTART, "The largest result to keep.", inert=_NO_CACHE)
    memqcache_cache_block_size = Param(
        Integer(512, unit="B"), "1MB", RESTART, "The unit in which room is made.", inert=_NO_CACHE
    )
    memqcache_oiddir = Param(
        Text(), "/var/log/pgpool/oiddir", RESTART, "Where Pgpool-II notes each table's results.", inert=_NO_CACHE
    )
    cache_safe_memqcache_table_list = Param(
        PatternList(), "", RELOAD, "Views and unlogged tables that are safe to cache.", inert=_NO_CACHE
    )
    cache_unsafe_memqcache_table_list = Param(PatternList(), "", RELOAD, "Tables to leave out.", inert=_NO_CACHE)
