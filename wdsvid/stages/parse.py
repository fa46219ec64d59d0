"""From raw tar members to a sample, for use under stock webdataset."""

import logging
from dataclasses import dataclass

from wdsvid.errors import UsageError
from wdsvid.samples.randomness import SEED, derive_seed, fresh_seed
from wdsvid.shards.format.sample import Sample, read_sample, sample_name
from wdsvid.sources.layouts.packed import is_packed
from wdsvid.sources.layouts.tars import read_foreign_sample
from wdsvid.stages.base import BuiltIn
from wdsvid.storage.ranges import Bytes, MemoryBytes
from wdsvid.view.video import Video

_log = logging.getLogger("wdsvid")


@dataclass(frozen=True)
class Parse(BuiltIn):
    """Turn the members that `webdataset.WebDataset` yields into a sample.

    The sample's seed is fresh each time, or derived from `seed` and the key. A `Loader` parses and
    seeds samples itself, so there this stage only applies `seed`.

    In tars that wdsvid did not write, each video is decoded once to learn its frames. A sample
    with no video is logged and becomes None, which webdataset drops.
    """

    seed: int | None = None

    phase = "lazy"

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
                sample = read_sample(url, key, members)
            elif foreign := read_foreign_sample(url, key, members):
                sample = foreign
            else:
                _log.warning("wdsvid skipped %s: it has no video.", sample_name(url, key))
                return None
            sample["__url__"] = url
        return super().__call__(sample)

    def apply(self, sample: Sample) -> Sample:
        if self.seed is not None:
            sample[SEED] = derive_seed(self.seed, sample["__key__"])
        elif SEED not in sample:
            sample[SEED] = fresh_seed()
        return sample
