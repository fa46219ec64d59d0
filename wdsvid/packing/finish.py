"""From a receipt for every planned shard to a dataset."""

from functools import partial
from pathlib import Path
from typing import NoReturn

from wdsvid.errors import Error, counted
from wdsvid.packing.locks import Locks
from wdsvid.packing.output import REPORT_NAME, Output, explaining_failures
from wdsvid.packing.ownership import listed_shards, swap, with_fields
from wdsvid.packing.state import OUTLINE_NAME, Outline, Receipt
from wdsvid.packing.summary import Summary, report_of, summarise
from wdsvid.shards.catalog import each
from wdsvid.shards.format.manifest import CARD, CARD_NAME, MANIFEST_NAME, Shard, manifest_of


def load_receipts(output: Output, numbers: range) -> dict[int, Receipt]:
    receipts = each(partial(Receipt.load, output), numbers, concurrently=True)
    return {number: one for number, one in zip(numbers, receipts, strict=True) if one}


def shards_of(outline: Outline, receipts: list[Receipt]) -> list[Shard]:
    return outline.earlier_shards + [one.shard for one in receipts if one.shard]


def receipts_of(output: Output, outline: Outline) -> dict[int, Receipt]:
    receipts = load_receipts(output, outline.shards)
    return {number: one for number, one in receipts.items() if one.plan == outline.identity}


def finish(output: Output, outline: Outline, scratch: Path) -> Summary:
    """The manifest makes it a dataset. Each step can be repeated, so it can be stopped anywhere."""
    Outline.current(output, outline.identity)
    by_number = receipts_of(output, outline)
    if missing := set(outline.shards) - by_number.keys():
        tasks = [n for n in range(outline.tasks) if not missing.isdisjoint(outline.share_of(n))]
        who = f"Run these of its {outline.tasks} tasks again: {','.join(map(str, tasks))}."
        raise Error(
            f"{output.location}: it lacks {counted(len(missing), 'shard')} of "
            f"{outline.shard_count}. "
            + (who if outline.tasks > 1 else "Run the same command again.")
        )
    receipts = list(by_number.values())
    summary = summarise(output.location, outline, receipts, f"{output.location}/{REPORT_NAME}")
    shards = shards_of(outline, receipts)
    if outline.overwrites and (not shards or (outline.is_strict and summary.refused)):
        _leave_as_it_is(output, outline, summary)
    if shards:
        waiting = [tar for one in receipts if one.shard and one.is_staged for tar in one.shard.tars]
        kept = {tar for one in shards for tar in one.tars}
        swap(output, waiting, outline.replaces, kept, overwriting=outline.overwrites)
    output.write(REPORT_NAME, report_of(summary, outline.refused_before), scratch)
    if shards:
        publish_manifest(output, shards, scratch)
    output.remove(OUTLINE_NAME)
    return summary


def _leave_as_it_is(output: Output, outline: Outline, summary: Summary) -> NoReturn:
    """The shards of tasks stay, for the next try."""
    if not summary.packed or (outline.tasks == 1 and output.has(MANIFEST_NAME)):
        if listed := listed_shards(output):  # The rest are of a plan that is gone.
            swap(output, [], outline.replaces, with_fields(listed), overwriting=False)
        output.remove(OUTLINE_NAME)
        tidy(output)
    refused = f"strict packing refused {counted(len(summary.refused), 'input')}"
    first = f" The first refusal was {summary.refused[0].cause}" if summary.refused else ""
    raise Error(
        f"{refused if summary.packed else 'nothing was packed'}, so {output.location} was left as "
        f"it is.{first}"
    )


def publish_manifest(output: Output, shards: list[Shard], scratch: Path) -> None:
    # It is the user's to edit, and a folder of foreign tars needs none.
    if output.read(CARD_NAME) is None and not any(one.foreign for one in shards):
        output.write(CARD_NAME, CARD.encode(), scratch)
    output.write(MANIFEST_NAME, manifest_of(shards), scratch)


def tidy(output: Output) -> None:
    """Remove the state folder, unless a pack is unfinished. The caller must be alone there."""
    if output.read(OUTLINE_NAME) is None:
        output.remove_state()


def merge(location: str, strict: bool) -> Summary:
    """Finish a pack whose shards were made by separate tasks."""
    output = Output(location)
    if output.read(OUTLINE_NAME) is None:
        state = (
            "is already a finished dataset"
            if output.read(MANIFEST_NAME)
            else "has no pack in progress"
        )
        raise Error(f"{output.location}: it {state}. Give the folder of `wdsvid pack --task`.")
    with explaining_failures(output.location), Locks(output) as locks, locks.setting_up():
        locks.hold_plan(alone=True)
        if not (outline := Outline.load(output)):
            raise Error(f"{output.location}: another process has just finished it.")
        outline.is_strict |= strict
        with output.scratch("all") as scratch:
            summary = finish(output, outline, scratch)
        tidy(output)
    return summary
