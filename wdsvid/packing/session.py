"""One run's part in packing a folder: taking it up safely, and making the shards that it lacks."""

from dataclasses import dataclass
from pathlib import Path

from wdsvid.errors import Error
from wdsvid.packing.executors import Pool
from wdsvid.packing.finish import finish, load_receipts, locks_for, receipts_of, shards_of, tidy
from wdsvid.packing.locks import Locks
from wdsvid.packing.on_ray import make_on_ray
from wdsvid.packing.output import STATE_FOLDER, Output, shard_name
from wdsvid.packing.plan import Plan
from wdsvid.packing.shard_work import ShardMaker, fingerprints
from wdsvid.packing.state import OUTLINE_NAME, Outline, Receipt
from wdsvid.packing.summary import Summary, summarise
from wdsvid.packing.terminal import announce, progress_bar
from wdsvid.shards.manifest import MANIFEST_NAME, manifest_of

_START_AGAIN = "Put that back, or add --overwrite, which keeps the shards that are still right."


@dataclass(frozen=True, kw_only=True)
class Session:
    output: Output
    workers: int
    timeout: int
    task: tuple[int, int] | None
    ray: str | bool
    overwrite: bool
    append: bool
    quiet: bool

    def clear_up(self) -> None:
        """Do what is left of a run that was stopped after it had written its manifest."""
        output = self.output
        manifest, outline = output.read(MANIFEST_NAME), Outline.load(output)
        if not manifest or not (outline or (output.folder / STATE_FOLDER).exists()):
            return
        if outline:
            receipts = list(receipts_of(output, outline).values())
            is_whole = len(receipts) == outline.shard_count
            if not is_whole or manifest != manifest_of(shards_of(outline, receipts)):
                return
        with locks_for(output) as locks, locks.setting_up():
            locks.hold_plan(alone=True)
            if Outline.load(output) == outline:
                output.remove(OUTLINE_NAME)
                tidy(output)

    def check_unused(self) -> None:
        output = self.output
        if self.overwrite:
            return
        if output.read(MANIFEST_NAME) is not None:
            if not self.append:
                raise Error(
                    f"{output.location}: a finished dataset already exists there. Choose another "
                    "folder, or give --append or --overwrite."
                )
        elif (shards := output.shard_files()) and Outline.load(output) is None:
            raise Error(
                f"{output.location}/{shards[0]} already exists. Choose another folder, give "
                "--overwrite, or make the shards a dataset again with `wdsvid index`."
            )

    def run(self, plan: Plan) -> Summary:
        output, (task, tasks) = self.output, self.task or (0, 1)
        outline = Outline.of(plan, tasks)
        numbers = outline.share_of(task)
        with locks_for(output) as locks:
            with locks.setting_up():
                self._take_up(plan, outline, numbers, locks)
            workers = max(1, min(self.workers, sum(map(plan.job_count, numbers))))
            with output.scratch(f"task-{task}" if self.task else "all") as scratch:
                with Pool(workers, self.timeout) as pool:
                    receipts = self._still_right(plan, numbers, pool, scratch)
                    self._make(plan, numbers, receipts, pool, scratch)
                if self.task:
                    return summarise(output.location, None, [receipts[n] for n in numbers], None)
                summary = finish(output, outline, scratch)
            tidy(output)
        return summary

    def _take_up(self, plan: Plan, outline: Outline, numbers: range, locks: Locks) -> None:
        output = self.output
        earlier = Outline.load(output)
        is_new = earlier is None or earlier.identity != outline.identity
        locks.hold_plan(alone=is_new or not self.task)
        locks.hold_shards(numbers)
        try:
            self.check_unused()
            if self.append:
                self._check_appendable(plan, earlier)
            if earlier and is_new and not self.overwrite:
                raise Error(
                    f"{output.location}: it holds an unfinished pack, but "
                    f"{outline.difference_from(earlier)}. {_START_AGAIN}"
                )
        except Error:
            tidy(output)
            raise
        with output.scratch("setup") as scratch:
            if earlier != outline:
                outline.save(output, scratch)
        locks.hold_plan(alone=not self.task)

    def _check_appendable(self, plan: Plan, earlier: Outline | None) -> None:
        if plan.existing.is_outdated():
            raise Error(
                f"{self.output.location}: it changed while this pack was planned. Try again."
            )
        listed = {shard.location for shard in plan.existing.shards}
        strays = [
            name
            for name in self.output.shard_files()
            if name.endswith(".tar") and name not in listed
        ]
        if strays and not earlier:
            raise Error(
                f"{self.output.location}/{strays[0]} is not in the manifest, and would be lost. "
                "Remove it, or add it with `wdsvid index`."
            )

    def _still_right(
        self, plan: Plan, numbers: range, pool: Pool, scratch: Path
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
        self, plan: Plan, numbers: range, receipts: dict[int, Receipt], pool: Pool, scratch: Path
    ) -> None:
        lacking = [number for number in numbers if number not in receipts]
        with progress_bar("Packing", sum(map(plan.job_count, numbers)), self.quiet) as advance:
            advance(sum(map(plan.job_count, receipts)))
            if self.ray:
                address = None if self.ray is True else self.ray
                for number, receipt in make_on_ray(
                    address, self.output, plan, lacking, self.timeout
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
