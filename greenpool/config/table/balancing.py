"""Where reads go, and what is remembered about the catalog to decide that."""

from greenpool.config.kinds import BIGINT_MAX, Boolean, Choice, Integer
from greenpool.config.param import RELOAD, RESTART, SESSION, Param
from greenpool.config.patterns import PatternList, QueryPatternList, RedirectList, Relationships


class BalancingParams:
    """Load balancing"""

    load_balance_mode = Param(Boolean(), "on", RESTART, "Lets standbys answer reads, by backend_weight.")
    read_your_writes = Param(
        Choice("off", "session", "all", "strict"),
        "strict",
        RELOAD,
        "Whose writes a standby must have replayed to answer a read: nobody's, the session's, those of every client of"
        " this instance, or every commit on the primary. With relcache_query_target = load_balance_node the default is"
        " all.",
        own=True,
    )
    standby_wait_timeout = Param(
        Integer(0, 1000, "ms"),
        "5",
        RELOAD,
        "Under read_your_writes = strict, how long a read waits for its standby to replay what it must see.",
        own=True,
    )
    statement_level_load_balance = Param(Boolean(), "off", RELOAD, "Picks a node for each read, not for each session.")
    disable_load_balance_on_write = Param(
        Choice("off", "transaction", "trans_transaction", "always", "dml_adaptive", numbers=(1, 2, 3, 4, 5)),
        "transaction",
        RELOAD,
        "Which reads keep to the primary once a session has written.",
        differs="a transaction that has written stays on the primary in every mode, and read_your_writes also applies",
    )
    dml_adaptive_object_relationship_list = Param(
        Relationships(),
        "",
        RELOAD,
        "Objects that change when another is written, for dml_adaptive.",
        inert="a transaction that has written stays on the primary whatever it reads",
    )
    read_only_function_list = Param(PatternList(), "", RELOAD, "If set, the only functions that a standby may run.")
    write_function_list = Param(
        PatternList(), "", RELOAD, "Functions that need the primary. With neither list, the volatile ones do."
    )
    primary_routing_query_pattern_list = Param(QueryPatternList(), "", RELOAD, "Queries that always go to the primary.")
    user_redirect_preference_list = Param(RedirectList(), "", RELOAD, "Where these users read.")
    database_redirect_preference_list = Param(
        RedirectList(), "", RELOAD, "Where these databases are read; comes before the list of users."
    )
    app_name_redirect_preference_list = Param(
        RedirectList(), "", RELOAD, "Where these applications read; comes before both other lists."
    )
    allow_sql_comments = Param(Boolean(), "off", SESSION, "Balances reads that begin with a comment, too.")
    ignore_leading_white_space = Param(
        Boolean(),
        "on",
        RELOAD,
        "Balances reads that begin with blanks, too.",
        inert="statements are parsed, so leading blanks never matter",
    )


class RelationCacheParams:
    """Relation cache"""

    relcache_expire = Param(
        Integer(0, BIGINT_MAX, "s"), 0, RESTART, "How long a fact from the catalog is believed; 0 is until it changes."
    )
    relcache_size = Param(Integer(), 256, RESTART, "Catalog facts that a worker keeps for itself.")
    enable_shared_relcache = Param(Boolean(), "on", RESTART, "What one worker looks up serves them all.")
    relcache_query_target = Param(
        Choice("primary", "load_balance_node", synonyms={"master": "primary"}, numbers=(1, 2)),
        "primary",
        RELOAD,
        "The node that is asked about the catalog.",
    )
    check_temp_table = Param(
        Choice(
            "catalog",
            "trace",
            "none",
            synonyms={
                **dict.fromkeys(("on", "true", "yes", "1"), "catalog"),
                **dict.fromkeys(("off", "false", "no", "0"), "none"),
            },
            numbers=(1, 2, 3),
        ),
        "catalog",
        RELOAD,
        "How reads of temporary tables are recognised.",
        inert="a session that has temporary tables is pinned to the primary",
    )
    check_unlogged_table = Param(Boolean(), "on", SESSION, "Keeps reads of unlogged tables on the primary.")
