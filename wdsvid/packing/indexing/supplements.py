"""Making the supplements of foreign tars, as packing makes shards."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, tee
from typing import NamedTuple

from wdsvid.errors import Error, about
from wdsvid.packing.executors import Death, ProcessPool
from wdsvid.packing.indexing.plan import TarJob
from wdsvid.packing.output import Output
from wdsvid.packing.ownership import is_as_listed
from wdsvid.packing.plan import Job
from wdsvid.packing.shard_work import ShardMaker
from wdsvid.packing.state import Receipt
from wdsvid.packing.verify import problems_of
from wdsvid.shards.catalog import each
from wdsvid.shards.format.foreign import supplement_of
from wdsvid.sources.inventory import Inventory
from wdsvid.sources.layouts.packed import is_packed
from wdsvid.sources.layouts.tars import foreign_records
from wdsvid.sources.parsing.text import TextReader
from wdsvid.sources.record import Found, Options, Refusal, Source
from wdsvid.sources.tar_listing import list_tar
from wdsvid.storage.inputs import INPUTS
from wdsvid.storage.locations import is_url
from wdsvid.storage.paths import forget_listings, path_of, reading, stamp_of

_LISTED_AT_ONCE = 16  # Remote tars, whose headers take a request for each sample.


class _Contents(NamedTuple):
    job: TarJob
    listing: str
    videos: list[Job]
    found: Found


@dataclass(frozen=True)
class SupplementMaker:
    output: Output
    maker: ShardMaker
    options: Options

    def make_all(
        self, jobs: Sequence[TarJob], pool: ProcessPool
    ) -> Iterator[tuple[TarJob, Receipt]]:
        """Each receipt is saved before it is yielded."""
        lacking = []
        for job, receipt in self._kept(jobs, pool):
            if receipt:
                yield job, self._saved(job, receipt)
            else:
                lacking.append(job)
        ahead, behind = tee(self._contents_of(lacking))
        outcomes = self.maker.prepared(pool, (video for one in ahead for video in one.videos))
        for job, listing, videos, found in behind:
            for refusal in found.refusals:
                self.maker.on_refusal(refusal)
            tar = replace(job.tar, location=job.url, listing=listing)
            receipt = self.maker.write(supplement_of(job.name), islice(outcomes, len(videos)), tar)
            receipt.refusals[:0] = found.refusals
            receipt.notes.add_all(found.tally)
            self._check_unchanged(job)
            yield job, self._saved(job, receipt)

    def _saved(self, job: TarJob, receipt: Receipt) -> Receipt:
        receipt.fingerprint = job.fingerprint
        receipt.save(self.output, job.number, self.maker.scratch)
        return receipt

    def _kept(
        self, jobs: Sequence[TarJob], pool: ProcessPool
    ) -> Iterator[tuple[TarJob, Receipt | None]]:
        """A tar that was only copied or moved is read again, but not decoded."""
        doubt = partial(_is_as_indexed, self.output.location)
        for job, is_kept in pool.map(doubt, [one for one in jobs if one.earlier]):
            if isinstance(is_kept, Death) or not (is_kept and job.earlier and job.earlier.foreign):
                yield job, None
                continue
            tar = replace(job.earlier.foreign, location=job.url, version=job.tar.version)
            shard, plan = replace(job.earlier, foreign=tar), self.maker.plan_identity
            yield job, Receipt(plan, shard=shard, refusals=job.refused_before, is_kept=True)
        yield from ((job, None) for job in jobs if not job.earlier)

    def _contents_of(self, jobs: list[TarJob]) -> Iterator[_Contents]:
        for start in range(0, len(jobs), _LISTED_AT_ONCE):
            some = jobs[start : start + _LISTED_AT_ONCE]
            yield from each(self._contents, some, is_url(some[0].tar.location))

    def _contents(self, job: TarJob) -> _Contents:
        location, found = job.tar.location, Found(None)
        source = Source(path_of(location), self.options, Inventory(), TextReader())
        videos: defaultdict[str, Job] = defaultdict(list)
        try:
            with about(location), reading(location):
                listing = list_tar(job.tar, INPUTS)
                if any(is_packed(places) for _, places in listing.samples):
                    raise Error("wdsvid wrote it. Keep packed shards in a folder of their own.")
                if not listing.samples:
                    raise listing.damage or Error("it has no samples. Remove it.")
        except Error as error:
            found.refusals.append(Refusal(job.name, str(error)))
            return _Contents(job, "", [], found)
        for key, places in listing.samples:
            try:
                for record in foreign_records(location, job.name, key, places, None, found, source):
                    videos[record.name].append(record)
            except Error as error:
                found.refusals.append(Refusal(f"{job.name}/{key}", str(error)))
        if listing.damage:
            found.refusals.append(Refusal(job.name, f"{location}: {listing.damage}"))
        return _Contents(job, listing.digest, list(videos.values()), found)

    def _check_unchanged(self, job: TarJob) -> None:
        with reading(location := job.tar.location):
            forget_listings(path_of(location))
            if stamp_of(location) != (job.tar.size, job.tar.version):
                raise Error(
                    f"{location}: it changed while it was being indexed. Run the same command "
                    "again once it is final."
                )


def _is_as_indexed(out: str, job: TarJob) -> bool:
    assert job.earlier and job.earlier.foreign
    shard, tar = job.earlier, job.earlier.foreign
    was_unreadable = any("cannot be read (" in one.cause for one in job.refused_before)
    if was_unreadable or tar.size != job.tar.size or not is_as_listed(Output(out), shard):
        return False
    if tar.version and tar.version == job.tar.version:
        return True
    if job.refused_before:  # Nothing records their bytes, which may have been put right.
        return False
    tar = replace(tar, location=job.tar.location)
    return not problems_of(False, replace(shard, location=f"{out}/{shard.location}", foreign=tar))
