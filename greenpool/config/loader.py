"""Reads all the configuration files into one value, or says everything that is wrong with them."""

import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from greenpool.config.access import hba_path, read_maps, read_rules, read_secrets, review_maps
from greenpool.config.certificates import Certificates
from greenpool.config.classes import NO_CLASSES, Classes
from greenpool.config.cluster_settings import settings_for
from greenpool.config.consistency import check_consistency
from greenpool.config.databases import (
    ANY,
    CONSOLE,
    DEFAULT_CLUSTER,
    MAX_CLUSTERS,
    UNCHANGED,
    ClusterSpec,
    DatabaseEntry,
    Databases,
    clusters_of,
)
from greenpool.config.errors import ConfigError, Finding, Findings, Level
from greenpool.config.hba import HbaRule, review_rules
from greenpool.config.ident import UserMaps
from greenpool.config.passwords import Passwords, read_passwords
from greenpool.config.pgbouncer.keys import in_ini_terms, ini_name
from greenpool.config.pgbouncer.reader import read_ini
from greenpool.config.pgbouncer.syntax import is_ini
from greenpool.config.pools import Overrides, PoolOptions, options_for
from greenpool.config.pools_file import PoolsFile, read_pools
from greenpool.config.reader import Reading, read_settings
from greenpool.config.reload import keep_fixed_values
from greenpool.config.roster import Roster, declared, stored_roster
from greenpool.config.settings import Backend, Settings

T = TypeVar("T")

MAX_ERRORS_SHOWN = 50
_REMEMBERED_OPTIONS = 4096  # pairs of a database and a user, since each login asks


@dataclass(frozen=True, slots=True)
class Paths:
    """The files that the command line names. None stands for the usual place."""

    config: Path
    hba: Path | None = None
    pcp: Path | None = None
    key: Path | None = None


@dataclass(frozen=True, slots=True)
class ResolvedPaths(Paths):
    hba: Path
    pcp: Path
    key: Path


@dataclass(frozen=True)
class Config:
    settings: Settings
    paths: ResolvedPaths
    hba: tuple[HbaRule, ...] = field(repr=False)
    passwords: Passwords = field(repr=False)
    pools: Overrides = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    needs_restart: tuple[str, ...] = ()  # names whose new value this reload could not apply
    certificates: Certificates | None = field(default=None, repr=False)  # added by whoever checks the TLS files
    roster: Roster = ()  # Patroni's members, which `settings.backends` then holds
    default_work_dir: bool = False  # greenpool chose the folder, and so makes it
    databases: Databases = field(default_factory=dict)
    user_maps: UserMaps = field(default_factory=dict, repr=False)
    cluster: str = DEFAULT_CLUSTER  # the one whose nodes `settings.backends` are
    classes: Classes = NO_CLASSES

    @property
    def pickled(self) -> bytes:
        return pickle.dumps(self)

    @cached_property
    def clusters(self) -> dict[str, ClusterSpec]:
        """Those that the entries' hosts form, by name. The cluster of pgpool.conf is not among them."""
        return clusters_of(self.databases)

    def for_cluster(self, name: str) -> "Config":
        """With that cluster's hosts as the nodes. One that no entry leads to has none."""
        if name == self.cluster:
            return self
        spec = self.clusters.get(name, ClusterSpec(()))
        return replace(self, settings=settings_for(spec, self.settings, self.databases), cluster=name, roster=())

    def for_login(self, database: str) -> "Config":
        """With the auth_user, auth_query and auth_dbname of that database's entry. The console has no entry."""
        entry = (database != CONSOLE and self.entry(database)) or UNCHANGED
        if not (entry.auth_user or entry.auth_query or entry.auth_dbname):
            return self
        given = {"auth_user": entry.auth_user, "auth_query": entry.auth_query, "auth_database": entry.auth_dbname}
        own = {name: value for name, value in given.items() if value}
        return replace(self, settings=self.settings.replace(**own))

    def entry(self, database: str) -> DatabaseEntry | None:
        """The entry for a name that a client gives. None if there is no such database."""
        is_open = self.settings.ini is None and (self.settings.backends or self.settings.patroni_urls)
        return self.databases.get(database) or self.databases.get(ANY) or (UNCHANGED if is_open else None)

    def forces_user(self, database: str) -> bool:
        """Whether all clients of this name work as the role that its entry gives."""
        return database != CONSOLE and bool((self.entry(database) or UNCHANGED).user)

    def pool_options(self, database: str, user: str) -> PoolOptions:
        """`database` is the name that clients give."""
        known = self._known_options
        if (options := known.get((database, user))) is None:
            if len(known) >= _REMEMBERED_OPTIONS:
                known.clear()
            limits = (self.entry(database) or UNCHANGED).limits
            options = known[database, user] = options_for(self.settings, self.pools, database, user, limits)
        return options

    @cached_property
    def _known_options(self) -> dict[tuple[str, str], PoolOptions]:
        return {}

    def sets_anywhere(self, option: str) -> bool:
        """Whether a limit or timeout of `PoolOptions` is other than 0 for any database, user or class."""
        return bool(getattr(self.settings, option)) or option in self._options_in_use

    @cached_property
    def _options_in_use(self) -> set[str]:
        sections = (*self.pools.values(), *(entry.limits for entry in self.databases.values()))
        sections += tuple(dict(each.timeouts) for each in self.classes)
        return {option for section in sections for option, value in section.items() if value}


@dataclass(frozen=True)
class LoadResult:
    """All that reading gave, good and bad. The config is fit for use only if there are no errors."""

    reading: Reading
    config: Config
    other_errors: tuple[str, ...]  # from the files beside pgpool.conf
    other_warnings: tuple[str, ...]

    @property
    def errors(self) -> list[str]:
        return [*map(str, self.reading.findings.of(Level.ERROR)), *self.other_errors]


def load(paths: Paths, previous: Config | None = None) -> Config:
    """With `previous`, this is a reload: values that only a restart can change stay as they are."""
    found = survey(paths, previous)
    if errors := found.errors:
        more = [f"and {len(errors) - MAX_ERRORS_SHOWN} more errors"] if len(errors) > MAX_ERRORS_SHOWN else []
        raise ConfigError("\n".join(errors[:MAX_ERRORS_SHOWN] + more))
    return found.config


def survey(paths: Paths, previous: Config | None = None) -> LoadResult:
    resolved = resolve(paths)
    reading = read_file(resolved.config)
    if previous is not None and previous.settings.ini is not None and reading.settings.ini is None:
        raise ConfigError(
            f"{resolved.config}: has lost its [pgbouncer] section; a file of another kind needs a restart"
        )
    errors: list[str] = []

    def attempt(read: Callable[[], T], otherwise: T) -> T:
        try:
            return read()
        except ConfigError as error:
            errors.extend(str(error).splitlines())
            return otherwise

    in_pools = attempt(lambda: _read_pools(reading), PoolsFile({}, {}))
    pools, reading.databases = in_pools.overrides | reading.pools, {**in_pools.databases, **reading.databases}
    errors += _check_count(reading.databases, resolved.config)
    _check_in_own_terms(reading)
    settings, needs_restart = reading.settings, tuple[str, ...]()
    if previous is not None:
        running = previous.settings.replace(backends=declared(previous.settings))
        settings, needs_restart = keep_fixed_values(running, settings)
        needs_restart = tuple(ini_name(name, settings) for name in needs_restart)

    hba = attempt(lambda: read_rules(settings, resolved.hba), tuple[HbaRule, ...]())
    maps = attempt(lambda: read_maps(settings, hba, resolved.hba), UserMaps())
    passwords = attempt(lambda: read_secrets(settings, resolved.key), read_passwords(None, None))
    remarks = attempt(lambda: review_rules(hba, settings, hba_path(settings, resolved.hba)), list[str]())
    remarks += [] if errors else review_maps(settings, hba, maps, resolved.hba)
    others = (*(in_ini_terms(remark, settings) for remark in remarks), *passwords.warnings)
    config = Config(settings, resolved, hba, passwords, pools, (*_warnings(reading.findings), *others), needs_restart)
    config = replace(config, default_work_dir=not _is_set(reading, "work_dir"))
    config = replace(config, databases=reading.databases, user_maps=maps, classes=in_pools.classes)
    return LoadResult(reading, carry_roster(config, previous), tuple(errors), others)


def read_file(path: Path) -> Reading:
    return read_ini(path) if is_ini(path) else read_settings(path)


def _check_in_own_terms(reading: Reading) -> None:
    known, settings = len(reading.findings), reading.settings
    check_consistency(reading)
    reading.findings[known:] = [
        replace(found, name=ini_name(found.name, settings), text=in_ini_terms(found.text, settings))
        for found in reading.findings[known:]
    ]


def with_settings(config: Config, settings: Settings) -> Config:
    """For settings that were changed without the file. Reads the rules and passwords that they call for."""
    reading = Reading(config.paths.config, Path(), settings=settings)
    _check_in_own_terms(reading)
    if errors := reading.findings.of(Level.ERROR):
        raise ConfigError("\n".join(f"{error.name}: {error.text}" for error in errors))
    hba = read_rules(settings, config.paths.hba)
    review_rules(hba, settings, hba_path(settings, config.paths.hba))
    maps, passwords = read_maps(settings, hba, config.paths.hba), read_secrets(settings, config.paths.key)
    return replace(config, settings=settings, hba=hba, user_maps=maps, passwords=passwords)


def _is_set(reading: Reading, name: str) -> bool:
    return any(entry.value for entry in reading.written if entry.place == reading.places.get((name, None)))


def settings_of(paths: Paths) -> Settings:
    """Overlooks every problem but an unreadable file, so that a server can be stopped with a broken one."""
    return read_file(resolve(paths).config).settings


def resolve(paths: Paths) -> ResolvedPaths:
    """Makes the paths absolute, since a daemon changes its folder. Links stay, so that a reload follows them anew."""
    config = Path(os.path.abspath(paths.config))
    key = paths.key or os.environ.get("PGPOOLKEYFILE") or os.path.expanduser("~/.pgpoolkey")
    return ResolvedPaths(
        config=config,
        hba=Path(os.path.abspath(paths.hba or config.parent / "pool_hba.conf")),
        pcp=Path(os.path.abspath(paths.pcp or config.parent / "pcp.conf")),
        key=Path(os.path.abspath(key)),
    )


def _read_pools(reading: Reading) -> PoolsFile:
    """The file is optional unless pgpool.conf names it."""
    path = reading.settings.pools_file
    if path is None or (("pools_file", None) not in reading.places and not os.path.lexists(path)):
        return PoolsFile({}, {})
    return read_pools(path, reading.findings)


def _check_count(databases: Databases, path: Path) -> list[str]:
    count = len(clusters_of(databases))
    return [f"{path}: the entries form {count} clusters, and at most {MAX_CLUSTERS} are allowed"] * (
        count > MAX_CLUSTERS
    )


def _warnings(findings: Findings) -> list[str]:
    """Parameters that have no effect for the same reason share a line, as old files set dozens of them."""
    by_reason: dict[str, list[Finding]] = {}
    for finding in findings.of(Level.NO_EFFECT):
        by_reason.setdefault(finding.text, []).append(finding)
    lines = [str(finding) for finding in findings.of(Level.WARNING)]
    for reason, group in by_reason.items():
        names = ", ".join(finding.name for finding in group)
        lines.append(f"{group[0].place}: {names} {'has' if len(group) == 1 else 'have'} no effect: {reason}")
    return lines


def with_roster(config: Config, roster: Roster) -> Config:
    """A member keeps the weight and data directory of the declared node whose number it has taken."""
    if not roster:
        return config
    known, backends = declared(config.settings), {}
    for entry in sorted(roster, key=lambda entry: entry.id):
        base = known.get(entry.id, Backend(entry.id, "", 0, weight=1.0))
        weight = base.weight if entry.balanced else 0.0
        backends[entry.id] = Backend(entry.id, entry.host, entry.port, weight, base.data_directory, entry.name)
    return replace(config, settings=config.settings.replace(backends=backends), roster=roster)


def carry_roster(config: Config, previous: Config | None) -> Config:
    """For a configuration that has just been read."""
    if not config.settings.patroni_urls:
        return config
    return with_roster(config, previous.roster if previous else stored_roster(config.settings))
