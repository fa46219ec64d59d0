"""One run's part in packing a folder: taking it up safely, and making the shards that it lacks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from wdsvid.errors import Error
from wdsvid.packing.executors import ProcessPool
from wdsvid.packing.finish import finish, load_receipts, receipts_of, shards_of, tidy
from wdsvid.packing.locks import Locks
from wdsvid.packing.on_ray import make_on_ray
from wdsvid.packing.output import STATE_FOLDER, Output, shard_name
from wdsvid.packing.ownership import (
    check_free,
    in_the_way,
    listed_shards,
    replaceable,
    staged,
    with_fields,
)
from wdsvid.packing.plan import Plan
from wdsvid.packing.shard_work import ShardMaker, fingerprints
from wdsvid.packing.state import OUTLINE_NAME, Outline, Receipt
from wdsvid.packing.summary import Summary, summarise
from wdsvid.packing.terminal import announce, progress_bar
from wdsvid.shards.format.manifest import MANIFEST_NAME, manifest_of

_START_AGAIN = (
    "Put that back, or add --overwrite to the same command, which keeps the shards that are still "
    "right. With --append, that leaves the dataset as it is."
)


def holds_index(output: Output) -> bool:
    """Whether foreign tars are indexed there, or are being."""
    outline, listed = Outline.load(output), listed_shards(output) or {}
    return bool(outline and outline.is_index) or any(one.foreign for one in listed.values())


@dataclass(frozen=True, kw_only=True)
class Session:
    output: Output
    workers: int
    timeout: int
    task: tuple[int, int] | None
    ray: str | bool
    overwrite: bool
    append: bool
    strict: bool
    quiet: bool

    def clear_up(self) -> None:
        """Do what is left of a run that was stopped after it had written its manifest."""
        output = self.output
        manifest, outline = output.read(MANIFEST_NAME), Outline.load(output)
        if not manifest or not (outline or output.has(STATE_FOLDER)):
            return
        if outline:
            receipts = list(receipts_of(output, outline).values())
            is_whole = len(receipts) == outline.shard_count
            waits = any(one.shard and output.has(staged(one.shard.location)) for one in receipts)
            if not is_whole or waits or manifest != manifest_of(shards_of(outline, receipts)):
                return
        with Locks(output) as locks, locks.setting_up():
            locks.hold_plan(alone=True)
            if Outline.load(output) == outline:
                output.remove(OUTLINE_NAME)
                tidy(output)

    def check_unused(self) -> None:
        output = self.output
        if holds_index(output):
            raise Error(
                f"{output.location}: it holds what `wdsvid index` made of other programs' tars, "
                "and a pack changes neither. Choose another folder."
            )
        if self.overwrite:
            return
        if output.read(MANIFEST_NAME) is not None:
            if not self.append:
                raise Error(
                    f"{output.location}: a finished dataset already exists there. Choose another "
                    "folder, or give --append or --overwrite."
                )
        elif (shards := output.shard_files()) and Outline.load(output) is None:
            raise in_the_way(output, shards[0])

    def run(self, plan: Plan) -> Summary:
        outline = Outline.of(plan, self.task[1] if self.task else 1)
        return self.carry_out(outline, partial(self._pack, plan), plan.existing.is_outdated)

    def carry_out(
        self,
        outline: Outline,
        make: Callable[[range, Path], dict[int, Receipt]],
        is_outdated: Callable[[], bool],
    ) -> Summary:
        """`make` is given this run's share of the shards, and a scratch folder."""
        output, task = self.output, self.task[0] if self.task else 0
        outline = replace(outline, is_append=self.append, is_strict=self.strict)
        numbers = outline.share_of(task)
        with Locks(output) as locks:
            with locks.setting_up():
                self._take_up(outline, numbers, locks, is_outdated)
            with output.scratch(f"task-{task}" if self.task else "all") as scratch:
                receipts = make(numbers, scratch)
                if self.task:
                    own = [receipts[n] for n in numbers]
                    return summarise(output.location, None, own, None, outline.is_index)
                summary = finish(output, outline, scratch)
            tidy(output)
        return summary

    def _pack(self, plan: Plan, numbers: range, scratch: Path) -> dict[int, Receipt]:
        workers = max(1, min(self.workers, sum(map(plan.job_count, numbers))))
        with ProcessPool(workers, self.timeout) as pool:
            receipts = self._still_right(plan, numbers, pool, scratch)
            self._make(plan, numbers, receipts, pool, scratch)
        return receipts

    def _take_up(
        self, outline: Outline, numbers: range, locks: Locks, is_outdated: Callable[[], bool]
    ) -> None:
        output = self.output
        earlier = Outline.load(output)
        is_new = earlier is None or earlier.identity != outline.identity
        locks.hold_plan(alone=is_new or not self.task)
        locks.hold_shards(numbers)
        try:
            self.check_unused()
            if self.append and is_outdated():
                raise Error(
                    f"{output.location}: it changed while this pack was planned. Try again."
                )
            if earlier and not is_new:
                outline.overwrites, outline.replaces = earlier.overwrites, earlier.replaces
            elif not outline.is_index:  # Indexing removes nothing, and takes no shard's name.
                if earlier:
                    self._check_may_start_again(outline, earlier)
                    earlier = self._rescue(earlier)
                self._claim(outline, earlier)
        except Error:
            tidy(output)
            raise
        with output.scratch("setup") as scratch:
            if earlier != outline:
                outline.save(output, scratch)
        locks.hold_plan(alone=not self.task)

    def _check_may_start_again(self, outline: Outline, earlier: Outline) -> None:
        output = self.output
        if self.overwrite and not self.append:
            return  # The earlier shards stay until the new ones are whole.
        receipts = receipts_of(output, earlier).values()
        if any(one.shard for one in receipts):
            if len(receipts) == earlier.shard_count:
                raise Error(
                    f"{output.location}: every shard of an earlier pack is made, but it was never "
                    "finished. Run `wdsvid merge` on the folder first."
                )
            if self.append and not (earlier.is_append or outline.earlier_shards):
                raise Error(
                    f"{output.location}: it holds an unfinished pack, and no dataset to append to "
                    "yet. Finish that first: run its `wdsvid pack` again, and after tasks "
                    "`wdsvid merge`."
                )
        if not self.overwrite:
            raise Error(
                f"{output.location}: it holds an unfinished pack, but "
                f"{outline.difference_from(earlier)}. {_START_AGAIN}"
            )

    def _rescue(self, earlier: Outline) -> Outline | None:
        """Finish a pack that lacks no shard, so that it is safe until the new one is whole."""
        output, receipts = self.output, receipts_of(self.output, earlier).values()
        would_replace = earlier.overwrites and output.has(MANIFEST_NAME)
        is_whole = len(receipts) == earlier.shard_count and any(one.shard for one in receipts)
        if self.append or would_replace or not is_whole:
            return earlier
        with output.scratch("setup") as scratch:
            finish(output, replace(earlier, is_strict=False), scratch)
        return None

    def _claim(self, outline: Outline, earlier: Outline | None) -> None:
        """Settle what this pack may replace, and that nothing else is in its way."""
        output, overwriting = self.output, self.overwrite and not self.append
        unfinished = {*earlier.shard_names, *earlier.replaces} if earlier else set()
        outline.replaces = replaceable(output, unfinished, overwriting=overwriting)
        outline.overwrites = overwriting and bool(outline.replaces or output.has(MANIFEST_NAME))
        # Without its manifest, a dataset is not to be appended to as if it were not there.
        is_lost = self.append and not outline.earlier_shards
        names = output.shard_files() if is_lost else outline.shard_names
        check_free(output, with_fields(names), outline.replaces)

    def _still_right(
        self, plan: Plan, numbers: range, pool: ProcessPool, scratch: Path
    ) -> dict[int, Receipt]:
        """The shards that an earlier run made from the inputs as they are now."""
        receipts = load_receipts(self.output, numbers)
        for number, expected in zip(
            list(receipts), fingerprints(plan, list(receipts), pool), strict=True
        ):
            receipt = receipts[number]
            if receipt.fingerprint == expected:
                if receipt.plan != plan.identity:
                    receipt.plan = plan.identity
                    receipt.save(self.output, number, scratch)
                continue
            if receipt.plan == plan.identity and not self.overwrite:
                raise Error(
                    f"{self.output.location}: it holds an unfinished pack, but a video or "
                    f"annotation in {shard_name(number)}, which starts with "
                    f"{next(plan.jobs(number))[0].name}, has changed since. {_START_AGAIN}"
                )
            Receipt.withdraw(self.output, number)
            del receipts[number]
        return receipts

    def _make(
        self,
        plan: Plan,
        numbers: range,
        receipts: dict[int, Receipt],
        pool: ProcessPool,
        scratch: Path,
    ) -> None:
        lacking = [number for number in numbers if number not in receipts]
        with progress_bar("Packing", sum(map(plan.job_count, numbers)), self.quiet) as advance:
            advance(sum(map(plan.job_count, receipts)))
            if self.ray:
                for number, receipt in make_on_ray(
                    self.ray, self.output, plan, lacking, self.timeout
                ):
                    receipts[number] = receipt
                    for refusal in receipt.refusals:
                        announce(refusal)
                    advance(plan.job_count(number))
            else:
                maker = ShardMaker(
                    self.output, plan.identity, plan.settings, scratch, announce, advance
                )
                receipts.update(zip(lacking, maker.make_all(plan, lacking, pool), strict=True))
