"""Keeps the classes' maximum and reserved connections. A pool has a gate only if some class sets either."""

from greenpool.ipc.budget import BY_CLASS, BY_DATABASE, BY_NODE, BY_POOL, BY_USER, UNLIMITED, Account, Budget, Holdings

_BY_POOL, _BY_DATABASE, _BY_NODE, _BY_USER, _BY_CLASS = BY_POOL, BY_DATABASE, BY_NODE, BY_USER, BY_CLASS
_UNLIMITED = UNLIMITED


class ClassRule(Holdings):
    """A class's limits as they hold for one pool, beside what it holds."""

    def __init__(self, service_class: int, most: int, reserved: int, in_pool: bool, in_database: bool, of_user: bool):
        """The flags say under which limits, besides the node's, it may have clients."""
        Holdings.__init__(self, service_class)
        self.most = most
        self.reserved_on_node = reserved
        self.reserved_in_pool = reserved if in_pool else 0
        self.reserved_in_database = reserved if in_database else 0
        self.reserved_of_user = reserved if of_user else 0

    def beyond_reserved(self, limit: int) -> int:
        """Negative while some of its reserved connections are free."""
        if limit == _BY_POOL:
            return self.in_pool - self.reserved_in_pool
        if limit == _BY_DATABASE:
            return self.in_database - self.reserved_in_database
        return self.of_user - self.reserved_of_user if limit == _BY_USER else self.on_node - self.reserved_on_node


class ClassGate:
    def __init__(self, budget: Budget, account: Account, size: int, rules: list[ClassRule]) -> None:
        """The last rule is that of the default class."""
        self._budget, self._account, self._rules = budget, account, rules
        self.size = size  # of the pool
        self.limit = 0  # the one that the last `room` found tightest
        self.reserved = False  # and whether it found a reserved connection free
        self._in_pool = sum([rule.reserved_in_pool for rule in rules])
        self._in_database = sum([rule.reserved_in_database for rule in rules])
        self._of_user = sum([rule.reserved_of_user for rule in rules])
        self._on_node = sum([rule.reserved_on_node for rule in rules])

    def count(self, but_slot: int) -> int:
        """Look at what the classes hold in all workers. The other methods go by the last look."""
        return self._budget.count_holdings(self._account, self._rules, but_slot)

    def rule(self, service_class: int) -> ClassRule:
        for rule in self._rules:
            if rule.service_class == service_class:
                return rule
        return self._rules[len(self._rules) - 1]

    def room(self, service_class: int, ahead: int, only: int) -> int:
        """How many more connections the class may hold, if `ahead` of its waiters elsewhere come first.

        For another pool's waiter, `only` is the limit that both pools share; otherwise it is 0.
        """
        rule, account = self.rule(service_class), self._account
        self.limit, self.reserved = _BY_CLASS, False
        room = rule.most - rule.on_node - ahead if rule.most else _UNLIMITED
        if self._in_pool and (only == 0 or only == _BY_POOL):
            room = self._within(rule, _BY_POOL, self.size - self._in_pool, room)
        if self._in_database and account.database_limit != _UNLIMITED and (only == 0 or only == _BY_DATABASE):
            room = self._within(rule, _BY_DATABASE, account.database_limit - self._in_database, room)
        if self._of_user and account.user_limit and (only == 0 or only == _BY_USER):
            room = self._within(rule, _BY_USER, account.user_limit - self._of_user, room)
        if self._on_node:
            room = self._within(rule, _BY_NODE, self._budget.node_limit(account) - self._on_node, room)
        return max(room, 0)

    def _within(self, rule: ClassRule, limit: int, unreserved: int, room: int) -> int:
        """However much is reserved, one connection is left for everybody."""
        common = max(unreserved, 1)
        for each in self._rules:
            common -= max(each.beyond_reserved(limit), 0)
        own = max(-rule.beyond_reserved(limit), 0)
        self.reserved |= own > 0
        if room <= 0 or own + max(common, 0) >= room:
            return room
        self.limit = limit
        return own + max(common, 0)
