"""`index`: from a folder of tars to a dataset, in packing's session."""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from fractions import Fraction
from functools import partial
from pathlib import Path

from wdsvid.errors import Error, UsageError, check_integer, counted, require
from wdsvid.media.ingest.patching import check_tolerance
from wdsvid.media.ingest.selection import Choice
from wdsvid.packing.executors import ProcessPool, usable_cores
from wdsvid.packing.finish import load_receipts
from wdsvid.packing.indexing.plan import TarJob, TarPlan, tars_at
from wdsvid.packing.indexing.rebuilding import reindex
from wdsvid.packing.indexing.supplements import SupplementMaker
from wdsvid.packing.on_ray import run_on_ray, shared_output
from wdsvid.packing.output import Output, explaining_failures
from wdsvid.packing.ownership import listed_shards
from wdsvid.packing.run import conclude
from wdsvid.packing.session import Session, holds_index
from wdsvid.packing.settings import Settings
from wdsvid.packing.shard_work import ShardMaker
from wdsvid.packing.state import Outline, Receipt
from wdsvid.packing.tasks import parse_task
from wdsvid.packing.terminal import announce, progress_bar
from wdsvid.shards.format.tar_members import tar_samples
from wdsvid.sources.field_options import field_options
from wdsvid.sources.layouts.packed import is_packed
from wdsvid.sources.parsing.text import check_encoding
from wdsvid.sources.record import Options, Refusal
from wdsvid.storage.locations import is_http
from wdsvid.storage.paths import input_bytes


def index(
    location: str,
    out: str | None = None,
    *,
    workers: int | None = None,
    strict: bool = False,
    overwrite: bool = False,
    task: str | None = None,
    ray: str | bool = False,
    timeout: int = 120,
    fault_tol: float = 0,
    encoding: str | None = None,
    images: bool = False,
    no_audio: bool = False,
    fields: Mapping[str, str] | None = None,
) -> None:
    """Index foreign tars, or make a packed dataset's indexes again, and print what was done."""
    workers = workers or usable_cores()
    check_integer("timeout", timeout)
    check_tolerance(fault_tol)
    check_encoding(encoding)
    given = {"encoding": encoding, "fault_tol": fault_tol, "fields": fields, "images": images}
    chosen = {name: one for name, one in (given | {"no_audio": no_audio}).items() if one}
    with explaining_failures(out or location):
        folder, names, _ = tars = tars_at(location)
        output = Output(out or folder)
        if out and _is_same(output.location, folder):
            output = Output(folder)
        if _is_packed(folder, names):
            if chosen or task or ray or output.location != folder:
                raise UsageError(
                    f"{folder}: wdsvid packed it, so its indexes are made again where they are, "
                    "and --workers is the only option."
                )
            shards = reindex(folder, workers)
            samples = counted(sum(shard.count for shard in shards), "sample")
            print(f"Indexed {samples} in {counted(len(shards), 'shard')}")
            return
        _check_folders(folder, names, output)
        if ray:
            require("ray", "ray")
        choice = Choice(no_audio=no_audio)
        settings = Settings(0, False, fault_tol, Fraction(30), None, encoding, choice)
        options = Options(images=images, fields=field_options(fields), in_place=True)
        for name, *_ in (one for one in options.fields if not one.is_ending):
            raise UsageError(f"field {name}: give the ending of its members, such as .{name}.npy.")
        session = _IndexSession(
            output=output,
            workers=workers,
            timeout=timeout,
            task=parse_task(task),
            ray=ray,
            overwrite=overwrite,
            append=False,
            strict=strict,
            quiet=False,
        )
        session.check_unused()
        text = json.dumps(chosen, sort_keys=True)
        plan = TarPlan(tars, output, settings, text, overwrite)
        outline = plan.outline(session.task[1] if session.task else 1)
        for refusal in outline.refusals if not session.task or not session.task[0] else ():
            announce(refusal)
        make = partial(session.supplement, plan, settings, options)
        summary = session.carry_out(outline, make, is_outdated=lambda: False)
    conclude(summary, strict=strict, quiet=False, may_be_empty=task is not None)


def _is_same(one: str, other: str) -> bool:
    with suppress(OSError):
        return Path(one).samefile(other)
    return one == other


def _is_packed(folder: str, names: list[str]) -> bool:
    """As its records say, or else the first sample that can be read."""
    if not is_http(folder):
        if holds_index(output := Output(folder)):
            return False
        if Outline.load(output) or listed_shards(output):
            return True
    for name in names:
        with suppress(Error):
            for _, places in tar_samples(input_bytes(f"{folder}/{name}")):
                return is_packed(places)
    return False


def _check_folders(folder: str, names: list[str], output: Output) -> None:
    if not names:
        raise Error(f"{folder}: it has no tars. Give the folder that holds them.")
    if output.location != folder and any(name.endswith(".tar") for name in output.files()):
        raise Error(f"{output.location}: it has tars of its own. Give -o another folder.")
    is_locked = (
        not output.is_remote and output.folder.exists() and not os.access(output.folder, os.W_OK)
    )
    if is_locked or is_http(output.location):
        raise Error(f"{output.location}: it is read-only. Give -o a folder for the index.")


class _IndexSession(Session):
    def check_unused(self) -> None:
        output = self.output
        if (Outline.load(output) or listed_shards(output)) and not holds_index(output):
            raise Error(f"{output.location}: it holds a pack. Give -o another folder.")

    def supplement(
        self, plan: TarPlan, settings: Settings, options: Options, numbers: range, scratch: Path
    ) -> dict[int, Receipt]:
        output, receipts = self.output, {}
        for number, receipt in load_receipts(output, numbers).items():
            if receipt.fingerprint == plan.jobs[number].fingerprint:
                receipts[number] = receipt
                if receipt.plan != plan.identity:
                    receipt.plan = plan.identity
                    receipt.save(output, number, scratch)
            else:
                Receipt.withdraw(output, number)
        lacking = [plan.jobs[number] for number in numbers if number not in receipts]
        maker_in = partial(_maker, plan.identity, settings, options)
        if self.ray:
            work = partial(_on_ray, output.location, maker_in, self.timeout)
            with progress_bar("Indexing tars", len(lacking), False) as advance:
                for job, receipt in run_on_ray(self.ray, work, lacking):
                    receipts[job.number] = receipt
                    for refusal in () if receipt.is_kept else receipt.refusals:
                        announce(refusal)
                    advance(1)
            return receipts
        with (
            ProcessPool(self.workers, self.timeout) as pool,
            progress_bar("Indexing tars", len(lacking), False) as advance,
        ):
            for job, receipt in maker_in(output, scratch, announce).make_all(lacking, pool):
                receipts[job.number] = receipt
                advance(1)
        return receipts


def _maker(
    identity: str,
    settings: Settings,
    options: Options,
    output: Output,
    scratch: Path,
    on_refusal: Callable[[Refusal], None],
) -> SupplementMaker:
    maker = ShardMaker(output, identity, settings, scratch, on_refusal, lambda _: None)
    return SupplementMaker(output, maker, options)


def _on_ray(
    location: str, maker_in: Callable[..., SupplementMaker], timeout: int, job: TarJob
) -> Receipt:
    output = shared_output(location)
    with output.scratch(f"shard-{job.number}") as scratch, ProcessPool(1, timeout) as pool:
        ((_, receipt),) = maker_in(output, scratch, lambda _: None).make_all([job], pool)
    return receipt
