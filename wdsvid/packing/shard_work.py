"""Making planned shards: workers prepare the samples, and this process writes them in order."""

import hashlib
import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from wdsvid.packing.executors import Death, ProcessPool
from wdsvid.packing.output import Output, shard_name
from wdsvid.packing.ownership import staged
from wdsvid.packing.plan import Job, Plan
from wdsvid.packing.prepare import Outcome, fingerprint, prepare, refusal_of
from wdsvid.packing.rows import by_span
from wdsvid.packing.settings import Settings
from wdsvid.packing.state import Outline, Receipt
from wdsvid.shards.format.blocks import index_name
from wdsvid.shards.format.field_lookup import fields_location
from wdsvid.shards.format.fields_tar import FieldsWriter
from wdsvid.shards.format.foreign import ForeignTar
from wdsvid.shards.format.writer import Entry, write_shard
from wdsvid.sources.record import Refusal

Outcomes = Iterable[tuple[Job, Outcome]]


@dataclass(frozen=True)
class ShardMaker:
    """With no `output`, it does everything but keep the shards."""

    output: Output | None
    plan_identity: str
    settings: Settings
    scratch: Path
    on_refusal: Callable[[Refusal], None]
    on_progress: Callable[[int], None]

    def prepared(self, pool: ProcessPool, jobs: Iterable[Job]) -> Iterator[tuple[Job, Outcome]]:
        for job, outcome in pool.map(partial(prepare, self.settings, self.scratch), jobs):
            if isinstance(outcome, Death):
                ((_, stamp),) = pool.map(partial(fingerprint, self.settings), [job])
                refusals = [refusal_of(record, outcome.cause) for record in job]
                outcome = Outcome([*refusals], b"" if isinstance(stamp, Death) else stamp)
            yield job, outcome

    def make_all(self, plan: Plan, numbers: list[int], pool: ProcessPool) -> Iterator[Receipt]:
        outcomes = self.prepared(pool, (job for number in numbers for job in plan.jobs(number)))
        return (self.make(number, islice(outcomes, plan.job_count(number))) for number in numbers)

    def make(self, number: int, outcomes: Outcomes) -> Receipt:
        receipt = self.write(shard_name(number), outcomes)
        if self.output:
            receipt.save(self.output, number, self.scratch)
        return receipt

    def write(self, name: str, outcomes: Outcomes, foreign: ForeignTar | None = None) -> Receipt:
        """With `foreign` the shard is its supplement, which replaces an earlier one at once."""
        receipt, output = Receipt(self.plan_identity), self.output
        entries = self._entries(outcomes, receipt)
        if output is None:
            deque(entries, maxlen=0)
            return receipt
        with output.draft(self.scratch) as file, output.draft(self.scratch) as fields_file:
            writer = FieldsWriter(fields_file)
            written = write_shard(name, file, _with_fields_in(writer, entries), foreign)
            is_overwriting = Outline.is_overwriting(output, self.plan_identity)
            if written:
                shard, index = written
                drafts = [(name, file, index)]
                if fields := writer.finish(shard.sha256):  # First, so that a shard implies them.
                    shard = replace(shard, fields=fields[0])
                    drafts.insert(0, (fields_location(name), fields_file, fields[1]))
                receipt.shard = shard
                is_taken = not foreign and any(map(output.has, shard.tars))
                receipt.is_staged = is_overwriting or is_taken
                for its_name, draft, its_index in drafts:
                    place = staged(its_name) if receipt.is_staged else its_name
                    output.write(index_name(place), its_index, self.scratch)
                    output.publish(draft, place)
        return receipt

    def _entries(self, outcomes: Outcomes, receipt: Receipt) -> Iterator[Entry]:
        digest = _digest_of(self.settings)
        for job, outcome in outcomes:
            digest.update(outcome.fingerprint)
            receipt.notes.add_all(outcome.notes or {})
            receipt.mask_folders += outcome.mask_folders
            spans = len(by_span(job))
            for result in outcome.results:
                if isinstance(result, Refusal):
                    receipt.refusals.append(result)
                    self.on_refusal(result)
                    continue
                yield (entry := result.entry)
                receipt.packed += len(entry.facts)
                if "rows" in result.remarks:
                    receipt.tally["rows in all"] += len(entry.facts)
                for remark in result.remarks:
                    stored = entry.field_members.values() if remark == "fields" else [entry.mp4]
                    sizes = result.input_bytes // spans, sum(one.size for one in stored)
                    receipt.tally.update(
                        {remark: 1, f"{remark} before": sizes[0], f"{remark} after": sizes[1]}
                    )
                for path in result.temporary:
                    path.unlink()
            self.on_progress(1)
        receipt.fingerprint = digest.hexdigest()


def _with_fields_in(writer: FieldsWriter, entries: Iterable[Entry]) -> Iterator[Entry]:
    for entry in entries:
        writer.add(entry.key, entry.field_members, entry.field_crcs)
        yield entry


def fingerprints(plan: Plan, numbers: list[int], pool: ProcessPool) -> Iterator[str]:
    """What the receipts of these shards say, if nothing has changed since they were made."""
    jobs = (job for number in numbers for job in plan.jobs(number))
    results = pool.map(partial(fingerprint, plan.settings), jobs)
    for number in numbers:
        digest = _digest_of(plan.settings)
        for _, result in islice(results, plan.job_count(number)):
            digest.update(b"" if isinstance(result, Death) else result)
        yield digest.hexdigest()


def _digest_of(settings: Settings) -> Any:
    return hashlib.sha256(json.dumps(settings.as_dict()).encode())
