"""Which shards have been appended since a state was saved.

A state has only the number of its samples and a digest. An append adds shards at the end of a
folder, so this cuts the folders back to that number, until the digest agrees.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from wdsvid.errors import UsageError
from wdsvid.loading.order.state import digest_of
from wdsvid.shards.subset import Subset
from wdsvid.storage.locations import split

# Some seconds' worth. It is counted and not timed, so that all ranks come to the same end.
_MOST_WORK = 6_000_000


def appended_since(state: Mapping[str, Any], subsets: Sequence[Subset]) -> set[str]:
    """Their locations. There are none if the state is from this data, or from quite other data."""
    if not isinstance(state.get("samples"), int) or state.get("data") == digest_of(subsets):
        return set()
    return _CutFinder(subsets).find(sum(map(len, subsets)) - state["samples"], state.get("data"))


class _Folder:
    def __init__(self, shards: dict[str, int], sizes: Mapping[str, int]) -> None:
        """`shards` has the usable samples at each location, and `sizes` the bytes."""
        self.locations, removed = list(shards), 0
        self.removed: dict[int, int] = {}  # For each number of shards that may be kept.
        self.cuts_removing: dict[int, list[int]] = {}
        for kept in reversed(range(1, len(shards))):
            self.removed[kept] = removed = removed + shards[self.locations[kept]]
        # A pack's last shard is seldom full, so the likeliest cuts follow the smallest.
        self.cuts = sorted(self.removed, key=lambda kept: sizes[self.locations[kept - 1]])
        for kept in self.cuts:
            self.cuts_removing.setdefault(self.removed[kept], []).append(kept)


class _CutFinder:
    def __init__(self, subsets: Sequence[Subset]) -> None:
        folders: dict[str, dict[str, int]] = {}
        sizes: dict[str, int] = {}
        for subset in subsets:
            for shard, count in zip(subset.catalog.shards, subset.counts.tolist(), strict=True):
                its = folders.setdefault(split(shard.location)[0], {})
                its[shard.location] = its.get(shard.location, 0) + count
                sizes[shard.location] = shard.size
        self._subsets, self._work, self._is_complete = subsets, 0, False
        self._folders = [_Folder(its, sizes) for its in folders.values() if len(its) > 1]
        self._digest_work = sum(
            30 + len(one.counts) // 4 + int(one.catalog.counts.sum()) // 16_000 for one in subsets
        )

    def find(self, excess: int, digest: object) -> set[str]:
        for folder in self._folders:
            folder.cuts = [kept for kept in folder.cuts if folder.removed[kept] <= excess]
        tried, breadth = set(), 1
        while not self._is_complete:
            self._is_complete = True
            for cuts in self._cuts(0, excess, breadth):
                if cuts not in tried:
                    tried.add(cuts)
                    new = {one for n, kept in cuts for one in self._folders[n].locations[kept:]}
                    if digest_of([one.without_shards(new) for one in self._subsets]) == digest:
                        return new
                    self._spend(self._digest_work)
            breadth *= 4
        return set()

    def _cuts(self, first: int, excess: int, breadth: int) -> Iterator[tuple[tuple[int, int], ...]]:
        """Ways to remove `excess` samples. An unlikely cut leaves the next folders less breadth."""
        for number in range(first, len(self._folders)):
            folder = self._folders[number]
            self._spend(1)
            yield from (((number, kept),) for kept in folder.cuts_removing.get(excess, ()))
            if number + 1 == len(self._folders):
                return
            for rank, kept in enumerate(folder.cuts, 1):
                if (unlikeliness := 2 * rank**3) > breadth:
                    self._is_complete = False
                    break
                self._spend(1)
                if (rest := excess - folder.removed[kept]) >= 0:
                    for others in self._cuts(number + 1, rest, breadth // unlikeliness):
                        yield ((number, kept), *others)

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MOST_WORK:
            raise UsageError(
                "the state is from other data, or too many folders have been appended to since, "
                "to tell which shards are new. Finish its epoch on the shards that it had, named "
                "by brace patterns, or start without the state."
            )
