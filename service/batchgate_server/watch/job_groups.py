"""Groups of a few jobs with a poller of their own. Each reads its jobs again, so there are not many."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from batchgate_server.fairness import Party, current_party, is_within_share
from batchgate_server.watch.poller import discount

Group = tuple[str, ...]
"""Its keys, in order."""

_LARGEST_GROUP = 8
_MOST_JOBS = 64  # In all groups together.


class JobGroups:
    """Of one account."""

    def __init__(self) -> None:
        self._watchers: dict[Group, Counter[Party]] = {}

    @contextmanager
    def join(self, keys: Collection[str]) -> Iterator[Group | None]:
        """The smallest group with all these jobs, or a new one. None if there is no room for that."""
        party = current_party.get()
        covering = (group for group in self._watchers if all(key in group for key in keys))
        group = min(covering, key=len, default=None) or self._new_group(keys, party)
        if not group:
            yield None
            return
        watchers = self._watchers.setdefault(group, Counter())
        watchers[party] += 1
        try:
            yield group
        finally:
            discount(watchers, [party])
            if not watchers:
                del self._watchers[group]

    def _new_group(self, keys: Collection[str], party: Party) -> Group | None:
        held = sum(len(group) for group, watchers in self._watchers.items() if party in watchers)
        free = _MOST_JOBS - sum(map(len, self._watchers))
        has_room = len(keys) <= _LARGEST_GROUP and is_within_share(held, len(keys), free)
        return tuple(sorted(keys)) if has_room else None
