"""The suites. Each is a function of the rig; the first line of its docstring is its help."""

from bench.suites import bulk, catalog, clients, queries, scaling

SUITES = {
    suite.__name__: suite
    for suite in (
        queries.relay,
        queries.protocols,
        queries.balanced,
        queries.writes,
        queries.logins,
        queries.workers,
        queries.crowd,
        queries.tls,
        bulk.bulk,
        clients.idle,
        clients.shapes,
        catalog.relcache,
        catalog.far,
        scaling.scaling,
    )
}
