"""`pack`: from videos and annotations to a dataset."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from rich.filesize import decimal

from wdsvid.errors import Error, UsageError, check_integer, counted, one_line, require
from wdsvid.media.ingest.patching import check_tolerance
from wdsvid.media.ingest.selection import Choice
from wdsvid.media.write.transcode import Transcode
from wdsvid.packing.executors import ProcessPool, usable_cores
from wdsvid.packing.existing import Existing
from wdsvid.packing.layers.copying import check_can_copy, copy_layers
from wdsvid.packing.output import Output, explaining_failures
from wdsvid.packing.plan import Plan
from wdsvid.packing.session import Session
from wdsvid.packing.settings import Settings, parse_rate
from wdsvid.packing.shard_work import ShardMaker
from wdsvid.packing.state import Outline
from wdsvid.packing.summary import IndexSummary, Summary, summarise, unused_pngs
from wdsvid.packing.tasks import parse_task
from wdsvid.packing.terminal import announce, progress_bar
from wdsvid.shards.dataset import Dataset, subset_of
from wdsvid.shards.format.manifest import MANIFEST_NAME
from wdsvid.sources.field_options import field_options
from wdsvid.sources.finding import find_inputs
from wdsvid.sources.origins import MediaFile, PackedSample
from wdsvid.sources.parsing.text import check_encoding
from wdsvid.sources.record import Options, Record
from wdsvid.storage.locations import Location, Locations, parse_size


def pack(
    sources: Dataset | Locations | Iterable[Mapping[str, Any]],
    out: Location,
    *,
    workers: int | None = None,
    shard_size: int | str = "1GB",
    shuffle: bool = False,
    strict: bool = False,
    quiet: bool = False,
    overwrite: bool = False,
    append: bool = False,
    dry_run: bool = False,
    task: str | None = None,
    ray: str | bool = False,
    timeout: int = 120,
    fault_tol: float = 0,
    layout: str | None = None,
    root: Location | None = None,
    columns: Mapping[str, str] | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    companions: bool = True,
    list_form: Literal["range", "count", "labels", "label-range", "offset"] | None = None,
    exact_ranges: bool = False,
    image_tmpl: str | None = None,
    images: bool = False,
    fields: Mapping[str, Location] | None = None,
    source_fps: float | str = 29.97,
    flow: Location | None = None,
    audio: Location | None = None,
    no_audio: bool = False,
    video_stream: int | None = None,
    audio_stream: int | None = None,
    transcode: bool = False,
    short_side: int | None = None,
    fps: float | str | None = None,
    crf: float | None = None,
    gop: int | None = None,
    codec: Literal["h264", "mpeg2"] | None = None,
) -> Summary:
    """Pack videos and their annotations into shards.

    Every video is decoded from start to end, and its annotations are checked against it. A bad
    input is left out, and listed on stderr and in `wdsvid-report.json` in `out`. A pack that was
    stopped continues when it is called again. docs/inputs.md describes the layouts and records.

    Args:
        sources: A path or URL, or a list of them. Each is a video, an image, a folder, a manifest,
            a list, an LMDB database or a WebDataset tar. It may instead be an iterable of records,
            which are dicts with a `video`, or a `Dataset`, whose layers are copied too.
        out: The folder or URL for the shards.
        workers: The number of processes. By default there is one for every core, within a
            container's quota. The bytes are the same for any number.
        shard_size: The size to aim for, in bytes or as text such as "500MB". Inputs are assigned by
            file size, before anything is decoded. Fields lie in a second tar, and do not count. A
            video's rows beyond the fifth count as 6 kB each.
        shuffle: Whether to order the inputs by a hash of their names, for readers that go through
            shards in order. The spans and rows of one video stay together.
        strict: Whether it is an error if anything is refused. Nothing is then overwritten.
        quiet: Whether to print no progress and no summary.
        overwrite: Whether to replace the dataset in `out`. That happens once all the new shards are
            made, so there must be room for both.
        append: Whether to add the inputs that the dataset in `out` lacks, in new shards.
        dry_run: Whether to print what was found, then check everything and write nothing. It takes
            as long as packing.
        task: "3/8" makes one share of eight, counting from 0. When all have ended, `wdsvid merge`
            finishes the dataset.
        ray: True, or a cluster's address, to make each shard in a task on Ray. It needs the `ray`
            extra.
        timeout: The seconds without progress that count as a hang.
        fault_tol: How many damaged frames of a video may be replaced by the last good one: a
            count, a fraction below 1, or -1 for any number.
        layout: How to read the sources: "folder", "classes", "consisid", "manifest", "list",
            "lmdb", "panda", "webdataset", "mot", "coco", "davis" or "sav". By default it is
            recognised.
        root: The folder where the paths of a list, a manifest or records start.
        columns: A manifest's column for each role that does not have its usual name, such as
            `{"path": "clip"}`. An empty name turns a role off. The roles are path, caption, label,
            audio, start, end, start_frame, end_frame, timestamp, tracks and fields.
        separator: What stands between the fields of a list or manifest. By default it is
            recognised.
        encoding: The encoding of every text file, such as "cp1251". By default it is recognised.
        companions: False leaves out the captions, annotations and sound that lie beside the videos,
            except in tars.
        list_form: What follows the path in a recognition list. "range" is a start and an end,
            counting from 1 and including the end, and then labels. "count" is a number of frames
            and labels, and "labels" is labels alone. "label-range" is a label, a start and an end,
            from 0 and without the end. "offset" is the frames to skip, the frames to take and
            labels. By default it is recognised, where the lines settle it.
        exact_ranges: Whether to cut a video to its listed frames even if they start at 1. By
            default a video's only line then stands for the whole file.
        image_tmpl: The names of the frames in frame folders, such as "img_{:05d}.jpg". It chooses
            among several series, and admits PNGs.
        images: Whether to pack images as stills even if they have no caption.
        fields: Further videos, images or arrays for every sample. It maps each name to an ending, a
            folder or a column, with any settings: `{"depth": ".depth.mkv,interpolation=nearest"}`.
        source_fps: The frame rate of frame folders and LMDB databases.
        flow: A folder, list or LMDB database of optical flow, which is joined to the videos by
            their paths without suffix.
        audio: A folder or list of sound files, which is joined in the same way.
        no_audio: Whether to pack no sound: neither a video's own, nor that of a file beside it.
        video_stream: The video stream to keep, counting from 0 and without cover art. A file that
            lacks it is refused. By default it is the one that FFmpeg would take.
        audio_stream: The audio stream to keep, chosen in the same way.
        transcode: Whether to re-encode the videos, which loses detail and makes clips cheaper to
            decode. Without it, pixels never change.
        short_side: With `transcode`, scale the short side down to this, but never up. Sides are
            rounded up to even.
        fps: With `transcode`, take the nearest frame for each tick of this rate, dropping or
            repeating some. It is a number, or text such as "30000/1001".
        crf: With `transcode`, the quality on x264's scale, from 1 to 51. Lower is finer and
            larger. By default it is 18.
        gop: With `transcode`, the frames from one keyframe to the next. By default it is 24.
        codec: With `transcode`, "h264", which is the default, or "mpeg2", which decodes faster and
            takes about twice the room.

    Returns:
        A summary, which prints as a few sentences. `found` is the sum of `packed`, `already_packed`
        and the length of `refused`, a list whose items have a `source` and a `cause`. These four
        count each of a video's rows, while `videos`, `unannotated` and `stills` count the video
        once. It also has the number of `shards`, their `size_bytes`, a list of `notes`, and the
        locations `out` and `report`.

    Raises:
        Error: If nothing was packed, or if `strict` is set and anything was refused.

    Examples:
        >>> summary = wdsvid.pack("videos", "packed", quiet=True)
        >>> summary.packed, summary.refused
        (4, [])
        >>> records = [{"video": "videos/walk_0.mp4", "caption": "Two people walk.", "end": 1.5}]
        >>> wdsvid.pack(records, "from_records", quiet=True).packed
        1
    """
    workers = usable_cores() if workers is None else workers
    check_integer("workers", workers)
    check_integer("timeout", timeout)
    check_tolerance(fault_tol)
    check_encoding(encoding)
    output = Output(str(out))
    if no_audio and audio is not None:
        raise UsageError("--no-audio and --audio contradict each other. Give only one.")
    if ray:
        require("ray", "ray")
    settings = Settings(
        shard_bytes=parse_size(shard_size, "the shard size"),
        shuffle=bool(shuffle),
        encoding=encoding,
        fault_tol=fault_tol,
        source_fps=parse_rate(source_fps, "source_fps"),
        transcode=_transcode(
            transcode, short_side=short_side, fps=fps, crf=crf, gop=gop, codec=codec
        ),
        choice=Choice(video_stream, audio_stream, bool(no_audio)),
    )
    options = Options(
        layout=layout,
        root=None if root is None else str(root),
        columns=dict(columns or {}),
        separator="\t" if separator == "\\t" else separator,
        encoding=encoding,
        companions=companions,
        output=output.location,
        list_form=list_form,
        exact_ranges=exact_ranges,
        image_tmpl=image_tmpl,
        images=bool(images),
        fields=field_options(fields),
        flow=None if flow is None else str(flow),
        sound=None if audio is None else str(audio),
    )
    session = Session(
        output=output,
        workers=workers,
        timeout=timeout,
        task=parse_task(task),
        ray=ray,
        overwrite=overwrite,
        append=append,
        strict=strict,
        quiet=quiet,
    )
    subset = subset_of(sources) if isinstance(sources, Dataset) else None
    if subset is not None:
        check_can_copy(subset.catalog, transcode, task is not None)
    with explaining_failures(session.output.location):
        if not (dry_run or task):
            session.clear_up()
        summary = _plan_and_run(sources, options, settings, session, dry_run)
    conclude(summary, strict=strict, quiet=quiet or dry_run, may_be_empty=task is not None)
    if subset is not None and not dry_run:
        refused = {one.source for one in summary.refused}
        copy_layers(subset, output.location, refused, overwrite and not append, quiet)
    return summary


def conclude(summary: Summary, *, strict: bool, quiet: bool, may_be_empty: bool = False) -> None:
    if not quiet:
        print(summary)
    causes = f"The causes are in {summary.report}." if summary.report else "The causes are above."
    verb = "index" if isinstance(summary, IndexSummary) else "pack"
    if not (summary.packed or summary.already_packed or may_be_empty):
        raise Error(f"nothing was {verb}ed. {causes}")
    if strict and summary.refused:
        raise Error(f"strict {verb}ing refused {counted(len(summary.refused), 'input')}. {causes}")


def _plan_and_run(
    sources: Any, options: Options, settings: Settings, session: Session, dry_run: bool
) -> Summary:
    output = session.output
    session.check_unused()
    is_appending = session.append and output.read(MANIFEST_NAME) is not None
    existing = Existing(output.location if is_appending else None, settings.encoding)
    found = find_inputs(sources, options)
    existing.check_classes(found.classes)
    if session.overwrite and not session.append:
        found.records = _kept_apart(found.records, output)
    with tempfile.TemporaryFile() as spool:
        plan = Plan(found, settings, existing, spool)
        if not (plan.records or plan.refusals or plan.already_packed):
            left = [*found.notes, *unused_pngs(found.unclaimed_pngs, ())]
            cause = f"{found.root or 'the records'}: no videos were found. Check the path."
            raise Error(" ".join([cause, *left]))
        for refusal in plan.refusals if not session.task or not session.task[0] else ():
            announce(refusal)
        if dry_run:
            return _rehearse(plan, session)
        if not (plan.has_content or is_appending) and output.shard_files():
            raise Error(
                f"every input is missing, empty or refused, so {output.location} was left as it "
                "is. Check the paths, and --root."
            )
        return session.run(plan)


def _kept_apart(records: Iterable[Record], output: Output) -> Iterator[Record]:
    for record in records:
        origin = record.origin
        if isinstance(origin, PackedSample | MediaFile) and output.holds_shard(origin.location):
            raise Error(
                f"{origin.location}: it is an input, and would be overwritten. Choose "
                "another folder."
            )
        yield record


def _rehearse(plan: Plan, session: Session) -> Summary:
    """Only decoding shows what would be refused, so this takes as long as packing."""
    outline, numbers = Outline.of(plan, 1), list(plan.shards)
    if not session.quiet:
        inputs = counted(plan.records + len(plan.refusals) + plan.already_packed, "input")
        size = f"{counted(len(numbers), 'shard')} (about {decimal(plan.size_bytes)})"
        print(f"Found {inputs}, for {size}. Checking them; nothing will be written.", flush=True)
    jobs = sum(map(plan.job_count, numbers))
    with (
        tempfile.TemporaryDirectory(prefix="wdsvid-") as scratch,
        ProcessPool(max(1, min(session.workers, jobs)), session.timeout) as pool,
        progress_bar("Checking", jobs, session.quiet) as advance,
    ):
        settings = replace(plan.settings, transcode=None)
        maker = ShardMaker(None, plan.identity, settings, Path(scratch), announce, advance)
        receipts = list(maker.make_all(plan, numbers, pool))
    summary = summarise(session.output.location, outline, receipts, None)
    if not session.quiet:
        verdict = f"Would pack {summary.contents}, and refuse {len(summary.refused)}."
        print("\n  ".join(map(one_line, [verdict, *summary.notes])))
    return summary


def _transcode(is_wanted: bool, **given: Any) -> Transcode | None:
    given = {name: value for name, value in given.items() if value is not None}
    if given and not is_wanted:
        flag = next(iter(given)).replace("_", "-")
        hint = " For the rate of frame folders, use --source-fps." * (flag == "fps")
        raise UsageError(
            f"--{flag} re-encodes the videos, which loses detail. Add --transcode.{hint}"
        )
    if "fps" in given:
        given["fps"] = parse_rate(given["fps"], "fps")
    return Transcode(**given) if is_wanted else None
