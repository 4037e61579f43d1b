"""What auto_rejoin needs of the other parameters."""

from greenpool.config.reader import Reading
from greenpool.config.settings import Settings


def why_no_effect(settings: Settings) -> str:
    backends = settings.backends.values()
    if settings.failover_method == "follow" or settings.patroni_urls:
        return "another manager looks after the nodes"
    if settings.failover_method == "command" and settings.follow_primary_command:
        return "follow_primary_command looks after the nodes"
    streaming = settings.backend_clustering_mode == "streaming_replication"
    if not streaming or len(backends) < 2 or any(backend.always_primary for backend in backends):
        return "it needs streaming replication, two nodes or more, and no ALWAYS_PRIMARY flag"
    return ""


def check_auto_rejoin(reading: Reading) -> None:
    settings, findings = reading.settings, reading.findings
    if not settings.auto_rejoin:
        if settings.auto_rejoin_start_command:
            name = "auto_rejoin_start_command"
            findings.no_effect(reading.place_of(name, None), name, "auto_rejoin is off")
        return
    place = reading.place_of("auto_rejoin", None)
    if why := why_no_effect(settings):
        findings.no_effect(place, "auto_rejoin", why)
        return
    for node, backend in settings.backends.items():
        if not backend.data_directory.startswith("/"):
            text = f"cannot look after node {node} until backend_data_directory{node} is an absolute path"
            findings.warn(place, "auto_rejoin", text)
