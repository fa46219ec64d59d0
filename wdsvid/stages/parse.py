"""From raw tar members to a sample, for use under stock webdataset."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from wdsvid.errors import Error, UsageError, about, check_integer
from wdsvid.samples.randomness import SEED, derive_seed, next_seed
from wdsvid.samples.shared import SharedNumbers
from wdsvid.samples.state import state_of
from wdsvid.shards.format.blocks import BlockReader
from wdsvid.shards.format.sample import Sample, read_sample, row_keys, sample_name
from wdsvid.sources.layouts.packed import is_packed
from wdsvid.sources.layouts.tars import read_foreign_sample
from wdsvid.stages.base import BuiltIn
from wdsvid.storage.ranges import Bytes, MemoryBytes
from wdsvid.view.video import Video

_log = logging.getLogger("wdsvid")
_IS_ONE_ROW = "__is_one_row__"


@dataclass(frozen=True)
class Parse(BuiltIn):
    """Turn the members that `webdataset.WebDataset` yields into a sample.

    The sample has the keys of a `Dataset`'s, and a `__seed__` for the stages' draws. A `Loader` and
    a stream parse and seed samples themselves, so there this stage only applies `seed`.

    In tars that wdsvid did not write, each video is decoded once to learn its frames. A sample with
    no video is logged and becomes None, which webdataset drops. Shards with rows need `Parse.rows`
    first.

    Args:
        seed: With a number, a sample's seed follows from it, the key and the epoch, in any order
            and any worker. On a stream's samples, the stream's epoch counts. With None, the seed is
            another each time: it follows `torch.manual_seed`, but takes nothing from torch's
            stream.

    Examples:
        >>> import webdataset
        >>> members = webdataset.WebDataset("shards/shard-000000.tar", shardshuffle=False)
        >>> samples = members.compose(stages.Parse.rows).map(stages.Parse(seed=0))
        >>> [len(sample["video"]) for sample in samples]
        [72, 72, 72, 72]
    """

    seed: int | None = None
    _epoch: SharedNumbers | None = field(default=None, init=False, repr=False, compare=False)

    phase = "lazy"

    def __post_init__(self) -> None:
        if self.seed is not None:
            object.__setattr__(self, "_epoch", SharedNumbers(1))

    def set_epoch(self, epoch: int) -> None:
        """Make `seed` give other draws, also in workers that are running.

        Args:
            epoch: The number of the next pass. Until this is called it is 0, so that every pass has
                the same clips.
        """
        check_integer("epoch", epoch, 0)
        if self._epoch:
            self._epoch.values[0] = epoch

    @staticmethod
    def rows(samples: Iterable[Sample]) -> Iterator[Sample]:
        """Yield a video's members once for each of its rows. Give this to webdataset's `compose`.

        A video's rows come one after another, so shuffle after this step.

        Args:
            samples: Undecoded members, as `webdataset.WebDataset` yields them.

        Yields:
            The members, under the key of each row. Samples without rows pass through.
        """
        for sample in samples:
            keys = []
            with suppress(Error):  # `Parse` says what is wrong, where a handler can catch it.
                keys = _row_keys(sample)
            yield from [sample | {"__key__": key, _IS_ONE_ROW: True} for key in keys] or [sample]

    def __call__(self, sample: Sample) -> Sample | None:  # type: ignore[override]
        if not isinstance(sample.get("video"), Video):
            if "video" in sample:
                raise self._must_precede("Decode")
            if not isinstance(sample.get("json", b""), bytes):
                raise UsageError("Parse takes undecoded members. Remove `.decode()` before it.")
            url = sample.get("__url__", "shard")
            members: dict[str, Bytes] = {
                name: MemoryBytes(data) for name, data in sample.items() if isinstance(data, bytes)
            }
            key = sample["__key__"]
            if is_packed(members):
                with about(sample_name(url, key)):
                    if count := len(_row_keys(sample)):
                        raise UsageError(
                            f"it has {count:,} rows, and `map` can give only one. Put "
                            "`.compose(stages.Parse.rows)` before `.map(stages.Parse())`."
                        )
                sample = read_sample(url, key, members)
            elif foreign := read_foreign_sample(url, key, members):
                sample = foreign
            else:
                _log.warning("wdsvid skipped %s: it has no video.", sample_name(url, key))
                return None
            sample["__url__"] = url
        return super().__call__(sample)

    def apply(self, sample: Sample) -> Sample:
        if self._epoch:
            epoch = state_of(sample).epoch or int(self._epoch.values[0])
            sample[SEED] = derive_seed(self.seed, sample["__key__"], *[epoch] * bool(epoch))
        elif SEED not in sample:
            sample[SEED] = next_seed(sample.get("__key__", ""))
        return sample


def _row_keys(sample: Sample) -> list[str]:
    """Empty unless the members stand for several samples."""
    if _IS_ONE_ROW in sample or not isinstance(data := sample.get("frames.mp"), bytes):
        return []
    keys = row_keys(sample["__key__"], BlockReader(MemoryBytes(data), "frame table"))
    return keys if len(keys) > 1 else []
