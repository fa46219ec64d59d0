"""`compute_layer`: what a layer lacks, who makes which part of it, and what it records."""

import logging
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex
from typing import Any, Literal

import numpy as np

from wdsvid.computing.encoding import Encoder
from wdsvid.errors import Error, UsageError, check_choice, check_integer, require
from wdsvid.loading.order.buckets import Bucket
from wdsvid.loading.order.mixing import explain
from wdsvid.loading.order.selection import select
from wdsvid.loading.order.shuffles import ORDER_VERSION
from wdsvid.loading.ranks import place_in_world
from wdsvid.loading.recorded import check_keeps_clips, recorded_buckets
from wdsvid.loading.runtime.pipeline import Stages, pipelines_of
from wdsvid.packing.layers.folder import LayerFolder
from wdsvid.packing.layers.runs import Run, RunReceipt
from wdsvid.packing.layers.writing import (
    REPLACE,
    LayerJob,
    LayerSummary,
    input_crcs,
    report,
    task_mark,
)
from wdsvid.packing.on_ray import run_on_ray
from wdsvid.packing.output import STATE_FOLDER
from wdsvid.packing.tasks import parse_task
from wdsvid.shards.dataset import Dataset, subset_of
from wdsvid.shards.layers.manifest import Cover
from wdsvid.shards.subset import Subset
from wdsvid.stages.base import Transform
from wdsvid.storage.locations import Location, Locations

_log = logging.getLogger("wdsvid")

_RUNS_IN_A_SHARD, _RUN_LENGTHS = 8, (8, 256)
_PATIENCE_SECONDS = 3600  # For other ranks to finish a run.


def compute_layer(
    dataset: Dataset | Locations,
    name: Location,
    encode: Callable[..., Mapping[str, Any]],
    pipeline: Stages | Callable[[Bucket], Stages],
    batch_size: int = 1,
    *,
    buckets: Iterable[Bucket] = (),
    num_workers: int = 0,
    seed: int = 0,
    setup: Callable[[], Any] | None = None,
    version: str = "",
    task: str | None = None,
    ray: str | bool | None = None,
    gpus: float = 0,
    on_error: Literal["raise", "skip"] = "raise",
    overwrite: bool = False,
    quiet: bool = False,
) -> LayerSummary:
    """Run a model over a dataset once, and keep what it returns as a layer.

    The same call again does only what is missing, whether after a kill, after an append, or for a
    wider subset. A call with another version, pipeline, seed, buckets or input layers is refused.
    Samples that the pipeline cannot use are left out, and counted.

    Args:
        dataset: A `Dataset`, or anything that one is made from. It can be a subset, and can have
            layers of its own, such as new captions to embed.
        name: The layer's name, of letters, digits, `_` and `-`. A path or URL in place of a name
            keeps it outside the dataset's folder.
        encode: A function that takes a batch, and returns a dict with a value for each sample under
            each name. The values are stored bit for bit, as `add_layer` stores them, and a tensor
            of one number for each sample joins `meta` too. It runs without gradients, and with
            torch seeded from the samples.
        pipeline: A list of stages. With `buckets`, it is a function from a bucket to such a list.
        batch_size: The most samples that `encode` gets at once, in any bucket.
        buckets: Clip shapes, as for a `Loader`. Every video goes to one, which the layer records.
            Their `global_batch_size` plays no part here.
        num_workers: The number of processes that decode, for each process that runs the model.
        seed: With a sample's key, it decides the sample's draws, as in `Parse(seed)`.
        setup: A function that builds the model, once in each process that has work. `encode` then
            gets the model as a second argument.
        version: Your name for the model and for your own stages' code. Functions are recorded only
            by name, so change this when you change them.
        task: "3/8" makes one share of eight, counting from 0, and the last task to end finishes the
            layer. Under torchrun, every rank by default takes a share and returns when the layer is
            finished; give "0/1" to run on one rank alone.
        ray: True, or a cluster's address, to run on Ray. Each task there takes one CPU, and starts
            `num_workers` processes.
        gpus: The GPUs for each task on Ray.
        on_error: "raise" stops at a damaged sample. "skip" leaves it out of the layer, lists it in
            the summary, and tries it again in the next call.
        overwrite: Whether to replace a layer of this name, once the new one is whole.
        quiet: Whether to print no progress and no summary.

    Returns:
        A summary, with the layer's `location`, the number of `samples` that it covers, the numbers
        `written` by this call and `continued` from a stopped one, a list of those `skipped`, and
        `is_finished`, which is false while other tasks are at work.

    Examples:
        >>> pixels = [stages.SampleClip(9), stages.Resize(32, 48), stages.Decode()]
        >>> def encode(batch):
        ...     return {"latents": batch["video"][:, ::4, :, ::8, ::8] / 255}
        >>> summary = wdsvid.compute_layer("shards", "small", encode, pixels, 2, quiet=True)
        >>> cached = wdsvid.Dataset("shards", layers=["small"])
        >>> next(iter(wdsvid.Loader(cached, [stages.Load("latents")], 2)))["latents"].shape
        torch.Size([2, 3, 3, 4, 6])
    """
    check_integer("batch_size", batch_size)
    check_integer("num_workers", num_workers, 0)
    check_integer("seed", seed, -(2**63))
    check_choice("on_error", on_error, ("raise", "skip"))
    if not callable(encode) or not (setup is None or callable(setup)):
        raise UsageError("give compute_layer functions as `encode` and `setup`.")
    if gpus and not ray:
        raise UsageError(
            "`gpus` is for Ray. For several GPUs here, start the script with torchrun."
        )
    if ray:
        require("ray", "ray")
    subset = subset_of(dataset if isinstance(dataset, Dataset) else Dataset(dataset))
    catalog, buckets = subset.catalog, list(buckets)
    folder = LayerFolder.of(name, catalog)
    if any(folder.location in layer.manifests for layer in catalog.layers):
        raise UsageError(f"{folder.location}: a layer cannot be computed from itself. Rename it.")
    pipelines = pipelines_of(pipeline, buckets, True)
    for one in pipelines:
        check_keeps_clips(one.stages, catalog.layers)
    if not buckets and (buckets := recorded_buckets(pipelines[0].stages, catalog.layers, 1)):
        pipelines *= len(buckets)
    lanes, left_out = select(subset, [one.stages for one in pipelines], buckets, ORDER_VERSION)
    if not any(map(len, lanes)):
        raise Error(f"the pipeline can use no sample: {explain(left_out) or 'there is none'}.")
    share, waits = (parse_task(task), False) if task is not None else (_rank(), True)
    assert share
    if left_out and not share[0]:
        _log.warning("wdsvid left out %s of the layer: %s", left_out.total(), explain(left_out))

    recipe = {
        "maker": "compute_layer",
        "version": str(version),
        "seed": int(seed),
        "buckets": [[one.height, one.width, one.frames, one.where] for one in buckets],
        "pipeline": [[*map(_described, one.stages)] for one in pipelines],
        "input layers": [next(iter(one.manifests.values())).recipe for one in catalog.layers],
    }
    options = int(batch_size), int(num_workers), int(seed), on_error == "skip", token_hex(8)
    encoder = Encoder(folder.location, catalog, pipelines, buckets, encode, setup, *options)
    try:
        job = LayerJob(folder, catalog, recipe, overwrite, quiet, share)
        summary = job.run(_Computer(encoder, lanes, ray, gpus))
    finally:
        encoder.forget_model()
    if waits and not summary.is_finished:
        summary.samples, summary.is_finished = _wait_for(folder, task_mark(*share)), True
    return report(summary, quiet)


@dataclass(frozen=True)
class _Computer:
    encoder: Encoder
    lanes: Sequence[Subset]  # The samples of each pipeline.
    ray: str | bool | None
    gpus: float

    def runs(self, covers: Sequence[Cover | None], rows_of: Callable[[int], Any]) -> list[Run]:
        catalog, runs = self.encoder.catalog, []
        for number, (shard, cover) in enumerate(zip(catalog.shards, covers, strict=True)):
            inputs = input_crcs(catalog, number)
            kept = rows_of(number) if cover and cover.inputs != inputs else {}
            read = ((row, one.facts.get("inputs", [])) for row, one in kept.items())
            if any(crcs != catalog.layer_crcs(number, row) for row, crcs in read):
                raise UsageError(
                    f"{self.encoder.location}: a layer already exists there, whose input layers "
                    f"have changed since. {REPLACE}"
                )
            if cover and cover.nsamples == shard.count:
                continue
            masks = np.array([lane.mask(number) for lane in self.lanes])
            masks[:, [*rows_of(number)]] = False
            length = int(np.clip(-(-shard.count // _RUNS_IN_A_SHARD), *_RUN_LENGTHS))
            wanted, lanes = np.flatnonzero(masks.any(axis=0)), masks.argmax(axis=0)
            for start in range(0, len(wanted), length):
                rows = wanted[start : start + length]
                runs.append(Run(number, shard, rows.tolist(), [lanes[rows].tolist(), inputs]))
        return runs

    def make(
        self, runs: list[Run], scratch: Path, advance: Callable[[int], None]
    ) -> list[RunReceipt]:
        if not self.ray:
            return self.encoder.make(runs, scratch, advance)
        receipts = []
        for run, receipt in run_on_ray(self.ray, self.encoder.make_on_worker, runs, self.gpus):
            receipts.append(receipt)
            advance(len(run.rows))
        return receipts


def _rank() -> tuple[int, int]:
    """A script under torchrun need not make a process group."""
    given = [os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")]
    rank, world_size = place_in_world(None, None, None)
    if world_size == 1 and all(map(str.isdigit, given)):
        return place_in_world(int(given[0]), int(given[1]), None)
    return rank, world_size


def _wait_for(folder: LayerFolder, mark: str) -> int:
    """Until the other ranks have finished the layer. Return how many samples it covers."""
    seen, since, pause = 0, time.monotonic(), 0.05
    while folder.has(f"{STATE_FOLDER}/{mark}"):  # The journal may be that of a later call already.
        if (count := len(folder.state_files())) != seen:
            seen, since = count, time.monotonic()
        if time.monotonic() - since > _PATIENCE_SECONDS:
            raise Error(
                f"{folder.location}: the other ranks have not finished their shares. Call "
                'compute_layer on every rank, with storage that they share, or give task="0/1".'
            )
        time.sleep(pause := min(2 * pause, 5))
    if not (manifest := folder.manifest()):
        raise Error(f"{folder.location}: the layer was not finished. See what the other ranks say.")
    return sum(one.nsamples for one in manifest.covers)


def _described(stage: Transform) -> str:
    """The same in every process: a function by its name, and nothing by its address."""
    text = getattr(stage, "__name__", None) or repr(stage)
    text = text.replace(".<locals>", "")
    return re.sub(
        r"<(?:function |bound method )?[^<>]*?(\w+|<lambda>)(?: object)? at 0x\w+>", r"\1", text
    )
