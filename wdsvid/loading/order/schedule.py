"""Which sample goes where: a function of the seed, the epoch and the position."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache

from wdsvid.loading.order.shuffles import Feistel, Interleave, Windows, shuffle_of
from wdsvid.loading.order.weighted import WeightLine
from wdsvid.samples.randomness import derive_seed
from wdsvid.shards.subset import Subset
from wdsvid.storage.forking import cached_property

_SPARE_REACH = 4096  # Spares come from positions this near.
_HASHES = 2**63


@dataclass(frozen=True)
class Lane:
    """One bucket's share of every epoch. A loader without buckets has a single lane."""

    sources: Sequence[Subset]
    quotas: Sequence[int]  # How many samples each source gives, not counting repeats.
    global_batch_size: int
    lines: Sequence[WeightLine] = ()  # One for each source, if samples have weights.
    repeats: int = 1  # How many positions in a row each takes.

    @property
    def samples(self) -> int:
        return sum(self.quotas) * self.repeats


@dataclass(frozen=True)
class Schedule:
    lanes: Sequence[Lane]
    seed: int
    shuffle: bool
    replacement: bool
    drop_last: bool
    version: int
    rank: int
    world_size: int

    @cached_property
    def lane_steps(self) -> list[int]:
        divided = (divmod(lane.samples, lane.global_batch_size) for lane in self.lanes)
        return [whole + bool(rest and not self.drop_last) for whole, rest in divided]

    @property
    def steps(self) -> int:
        return sum(self.lane_steps)


@dataclass(frozen=True)
class Slot:
    """A place in a batch, and the sample that fills it."""

    lane: int
    position: int
    source: int
    shard: int
    row: int
    seed: int
    is_padding: bool


class EpochOrder:
    def __init__(self, schedule: Schedule, epoch: int) -> None:
        self._schedule, self.epoch = schedule, epoch
        self._lanes = Interleave(schedule.lane_steps, self._shuffling("buckets"))
        self._sources = [
            Interleave(lane.quotas, self._shuffling("sources", number))
            for number, lane in enumerate(schedule.lanes)
        ]
        passes_in_use = 4 * sum(len(lane.sources) for lane in schedule.lanes)
        self._shuffle = lru_cache(maxsize=passes_in_use)(self._make_shuffle)

    def slots(self, step: int) -> list[Slot]:
        """This rank's batch. Positions past the lane's end are padding, which keeps ranks level."""
        schedule = self._schedule
        number, batch = self._lanes[step]
        lane = schedule.lanes[number]
        first = batch * lane.global_batch_size
        size = -(-min(lane.global_batch_size, lane.samples - first) // schedule.world_size)
        first += schedule.rank * size
        return [self._slot(number, position) for position in range(first, first + size)]

    def spare(self, slot: Slot, attempt: int) -> Slot:
        """Another sample of the same lane, to stand in for one that is damaged."""
        lane = self._schedule.lanes[slot.lane]
        seed = self._hash("spare", slot.lane, slot.position, attempt)
        distance = 1 + seed % max(1, min(sum(lane.quotas) - 1, _SPARE_REACH))
        other = self._slot(slot.lane, (slot.position + distance * lane.repeats) % lane.samples)
        return replace(other, position=slot.position, seed=seed, is_padding=True)

    def _slot(self, number: int, position: int) -> Slot:
        lane = self._schedule.lanes[number]
        source, turn = self._sources[number][position % lane.samples // lane.repeats]
        subset = lane.sources[source]
        repeat, sample = divmod(turn, len(subset))
        if lane.lines:
            sample = self._by_weight(number, source, turn)
        elif self._schedule.replacement:
            sample = self._hash("draw", number, source, turn) % len(subset)
        elif self._schedule.shuffle:
            sample = self._shuffle(number, source, repeat)[sample]
        seed = self._hash("sample", number, position)
        return Slot(
            number, position, source, *subset.locate(sample), seed, position >= lane.samples
        )

    def _by_weight(self, number: int, source: int, turn: int) -> int:
        """Evenly spaced points hit each sample as often as its weight says, to within one."""
        lane = self._schedule.lanes[number]
        if self._schedule.replacement:
            fraction = Fraction(self._hash("draw", number, source, turn), _HASHES)
        else:
            quota = lane.quotas[source]
            point = Feistel(quota, self._hash("points", number, source))[turn]
            offset = Fraction(self._hash("offset", number, source), _HASHES)
            fraction = (Fraction(point, quota) + offset) % 1
        return lane.lines[source].sample_at(fraction, self._hash("line", number, source))

    def _make_shuffle(self, number: int, source: int, repeat: int) -> Windows | Feistel:
        subset = self._schedule.lanes[number].sources[source]
        all_samples = int(subset.catalog.counts[subset.has_shard].sum())
        seed = self._hash("shuffle", source, repeat)
        return shuffle_of(
            subset.counts[subset.has_shard], all_samples, seed, self._schedule.version
        )

    def _hash(self, *parts: object) -> int:
        return derive_seed(self._schedule.seed, self.epoch, *parts)

    def _shuffling(self, *parts: object) -> int | None:
        return self._hash(*parts) if self._schedule.shuffle else None
