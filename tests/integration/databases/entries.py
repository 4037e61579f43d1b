"""Writes database entries as pools.conf has them."""

import json


def pools_conf(entries):
    """`servers` stands for host and port."""
    lines = []
    for name, keys in entries.items():
        keys = dict(keys)
        if servers := keys.pop("servers", ()):
            keys |= {part: ",".join(str(getattr(each, part)) for each in servers) for part in ("host", "port")}
        lines += [f"[{name}]", *(f'{key} = """{value}"""' for key, value in keys.items())]
    return "\n".join(lines)


def serve(proxy, entries, nodes=(), files=None, **parameters):
    files = {"pools.conf": pools_conf(entries), **(files or {})}
    return proxy(nodes, files, **{"pool_mode": "transaction", "admin_users": "postgres", **parameters})


def reload(instance, entries):
    instance.write("pools.conf", pools_conf(entries))
    instance.reload()


def place(client):
    """The port and the database in which a statement that may write runs."""
    ((port, database),) = client.query("SELECT current_setting('port'), current_database() FROM txid_current()")
    return int(port), database


def clusters(instance):
    return {each["name"]: each for each in json.loads(instance.command("status", "--json").stdout)["clusters"]}


def name_of(*servers):
    return ",".join(f"{server.host}:{server.port}" for server in servers)
