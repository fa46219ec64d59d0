"""`Stream`: what `Dataset.stream` returns."""

import copy
import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from itertools import count, repeat
from typing import Any

import webdataset
from webdataset import filters

from wdsvid.errors import UsageError, about, check_integer
from wdsvid.loading.order.mixing import Mixture, explain
from wdsvid.loading.order.schedule import Schedule, Slot
from wdsvid.loading.order.shuffles import ORDER_VERSION
from wdsvid.loading.recorded import check_keeps_clips
from wdsvid.loading.runtime.ahead import ahead
from wdsvid.loading.runtime.endings import closed_at_exit
from wdsvid.loading.runtime.pipeline import Pipeline, Stages
from wdsvid.loading.streaming.collation import collate_as_webdataset
from wdsvid.loading.streaming.shares import Shares, Turn
from wdsvid.media.buffers import Pool, allocating_from
from wdsvid.samples.randomness import SEED, derive_seed
from wdsvid.samples.state import change_state
from wdsvid.shards.catalog import Catalog
from wdsvid.shards.dataset import Dataset, subset_of
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import Transform, describe, is_pure
from wdsvid.stages.compose import in_turn, prepared
from wdsvid.stages.decode import Decode, prefetched
from wdsvid.stages.load import loaded_by

_log = logging.getLogger("wdsvid")

Handler = Callable[[Exception], bool]


@dataclass(frozen=True)
class _Samples:
    """The first step of a stream. All that is made from one stream has the same."""

    shares: Shares
    catalog: Catalog
    wanted: Collection[str]
    prefetch: int
    handler: Handler
    left_out: int

    def run(self, turn: Turn) -> Iterable[Sample]:
        read = partial(self._read, turn.salt)
        return _mapped(read, None, self.prefetch, self.handler, self.shares.slots(turn))

    def _read(self, salt: int, slot: Slot) -> Sample:
        file = self.catalog.open(slot.shard)
        sample = self.catalog.read(slot.shard, slot.row, file, self.wanted)
        sample |= {"__url__": file.location, SEED: slot.seed}
        change_state(sample, epoch=salt)
        return sample


@dataclass(frozen=True)
class _Shuffle:
    """webdataset's own is seeded by the clock."""

    size: int
    seed: int
    options: dict[str, Any]

    def run(self, turn: Turn, samples: Iterable[Any]) -> Any:
        seed = derive_seed(self.seed, "buffer", turn.salt, turn.share)
        return filters.shuffle(self.size, **self.options | {"seed": seed})(samples)


class Stream(webdataset.DataPipeline, webdataset.compat.FluidInterface):  # type: ignore[misc]
    """A webdataset pipeline that begins with a dataset's lazy samples."""

    _turns: Iterator[Turn] | None = None  # Only in the copy that makes a pass.

    @property
    def left_out(self) -> int:
        """How many samples the `pipeline` that was given cannot use."""
        return self._source.left_out

    def set_epoch(self, epoch: int) -> None:
        """Choose the order and the draws of the next pass. Call it before the pass begins.

        Args:
            epoch: The same number on every rank.
        """
        self._source.shares.set_epoch(epoch)

    def shuffle(self, size: int, **options: Any) -> Any:
        """As webdataset's, but it follows the stream's seed unless it is given its own."""
        if size < 1 or any(options.get(name) is not None for name in ("seed", "rng")):
            return super().shuffle(size, **options)
        return self.compose(_Shuffle(size, self._source.shares.schedule.seed, options))

    def map(self, f: Any, handler: Handler = webdataset.reraise_exception) -> Any:
        """As webdataset's, but `f` may be a list of stages, whose bytes are fetched ahead."""
        if not isinstance(f, list | tuple):
            return super().map(f, handler)
        stages = prepared(f)
        start = next((n for n, one in enumerate(stages) if isinstance(one, Decode)), None)
        if not self._source.prefetch or start is None or not all(map(is_pure, stages[:start])):
            return self.compose(partial(_mapped, partial(in_turn, stages), None, 0, handler))
        plan, finish = partial(_planned, stages[: start + 1]), partial(in_turn, stages[start:])
        return self.compose(partial(_mapped, plan, finish, self._source.prefetch, handler))

    def decode(self, *decoders: Any, **options: Any) -> Any:
        """It changes nothing: a stream's samples hold no bytes, and `Decode` reads the video."""
        return self.compose()

    def batched(
        self, batchsize: int, collation_fn: Any = collate_as_webdataset, partial: bool = True
    ) -> Any:
        """As webdataset's, but values that cannot be stacked become a list."""
        return super().batched(batchsize, collation_fn, partial)

    def __iter__(self) -> Iterator[Any]:
        turn, running = self._source.shares.begin(), copy.copy(self)
        running._turns = (turn._replace(repetition=number) for number in count())
        return webdataset.DataPipeline.__iter__(running)  # type: ignore[no-any-return]

    def iterator1(self) -> Any:
        turn = next(self._turns) if self._turns else self._source.shares.begin()
        samples = self._source.run(turn)
        for step in self.pipeline[1:]:
            is_ours = isinstance(step, _Shuffle)
            samples = step.run(turn, samples) if is_ours else self.invoke(step, samples)
        return samples

    @property
    def _source(self) -> _Samples:
        source: _Samples = self.pipeline[0]
        return source


def stream_of(
    dataset: Dataset,
    *,
    seed: int,
    shuffle: bool,
    pipeline: Stages | None,
    rank: int | None,
    world_size: int | None,
    process_group: Any,
    handler: Handler | None,
    prefetch: int | None,
) -> Stream:
    check_integer("seed", seed, -(2**63))
    if handler is not None and not callable(handler):
        raise UsageError(f"handler is {handler!r}; give a function, such as wdsvid.warn_and_skip.")
    catalog = subset_of(dataset).catalog
    prefetch = 16 * catalog.is_remote if prefetch is None else prefetch
    check_integer("prefetch", prefetch, 0)
    stages = [] if pipeline is None else Pipeline.of(pipeline).stages
    check_keeps_clips(stages, catalog.layers)
    mixture = Mixture([dataset], None, None, None, [stages], (), [1], ORDER_VERSION)
    lanes, left_out = mixture.lanes()[0], mixture.left_out
    schedule = Schedule(lanes, int(seed), bool(shuffle), False, False, ORDER_VERSION, 0, 1)
    shares = Shares(schedule, rank, world_size, process_group)
    if left_out and shares.place[0] == 0:
        _log.warning(
            "wdsvid left out %d of %d samples: %s",
            *(left_out.total(), len(dataset), explain(left_out)),
        )
    handler = handler or webdataset.reraise_exception
    return Stream(_Samples(shares, catalog, loaded_by(stages), prefetch, handler, left_out.total()))


def _planned(stages: Sequence[Transform], sample: Sample) -> Any:
    """Run all but the last, a `Decode`, and fetch what that will read."""
    *planning, decode = stages
    assert isinstance(decode, Decode)
    if not isinstance(sample := in_turn(planning, sample), dict):
        return sample
    with about(describe(sample)):
        return prefetched(decode, [sample])[0]


def _mapped(
    early: Callable[[Any], Any],
    late: Callable[[Any], Any] | None,
    prefetch: int,
    handler: Handler,
    items: Iterable[Any],
) -> Iterator[Any]:
    """webdataset's `map` of `early` and then `late`, where `early` may run ahead on threads."""

    def finished(begun: tuple[Any, Future[Any] | None]) -> Any:
        with allocating_from(pool):
            result = begun[1].result() if begun[1] else early(begun[0])
            return late(result) if late else result

    pool = Pool()
    begun: Iterator[tuple[Any, Future[Any] | None]] = (
        closed_at_exit(ahead(early, prefetch, items)) if prefetch else zip(items, repeat(None))
    )
    yield from filters.map(finished, handler=handler)(begun)
