"""`wdsvid pack`, `wdsvid index` and `wdsvid merge`."""

from typing import Any

import click

import wdsvid
from wdsvid.cli import options

_strict_option = click.option(
    "--strict",
    is_flag=True,
    help="Exit with status 1 if any input is refused, and then overwrite nothing.",
)
_task_option = click.option(
    "--task", metavar="I/N", help="Make share I of N, from 0. Then run `wdsvid merge`."
)
_ray_option = click.option(
    "--ray",
    metavar="[ADDRESS]",
    is_flag=False,
    flag_value="",
    help="Run on a Ray cluster. With no address, Ray finds a running one or starts a local one.",
)
_timeout_option = click.option(
    "--timeout",
    default=120,
    show_default=True,
    help="Seconds without progress that count as a hang.",
)
_fault_tol_option = click.option(
    "--fault-tol",
    default=0.0,
    help="Damaged frames of a video to replace by the last good one: a count, a fraction below 1, "
    "or -1 for any number.  [default: 0]",
)
_encoding_option = click.option(
    "--encoding", help="Of every text file, such as cp1251.  [default: recognised]"
)


def _each_name_once(
    context: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> dict[str, str]:
    pairs = options.name_value_pairs(context, option, values)
    if len(pairs) < len(values):
        raise click.BadParameter("two have the same name. Rename one.")
    return pairs


@click.command(
    cls=options.Sectioned,
    headings={
        "--out": "Output",
        "--layout": "Reading the sources",
        "--list-form": "Lists and frame folders",
        "--field": "Fields, sound and streams",
        "--strict": "Bad inputs",
        "--workers": "Processes and clusters",
        "--transcode": "Re-encoding for training",
    },
)
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("-o", "--out", metavar="OUT", required=True, help="Folder or URL for the shards.")
@click.option(
    "--shard-size",
    metavar="SIZE",
    default="1GB",
    show_default=True,
    help="The size to aim for. Inputs are assigned by file size, before anything is decoded. "
    "Fields lie in a second tar, and do not count. A video's rows beyond the fifth count as 6 kB "
    "each.",
)
@click.option(
    "--shuffle",
    is_flag=True,
    help="Order inputs by a hash of their names, for readers that go through shards in order. "
    "Spans and rows of one video stay together.",
)
@click.option(
    "--overwrite",
    is_flag=True,
    help="Replace the dataset that is there, once all the new shards are made.",
)
@click.option(
    "--append", is_flag=True, help="Add the inputs that the dataset lacks, in new shards."
)
@click.option(
    "--dry-run",
    is_flag=True,
    help="Print what was found, then check everything and write nothing. It takes as long as "
    "packing.",
)
@click.option(
    "--layout",
    help="How to read the sources: folder, classes, consisid, manifest, list, lmdb, panda, "
    "webdataset, mot, coco, davis or sav.  [default: recognised]",
)
@click.option("--root", metavar="FOLDER", help="Where the paths of a list or manifest start.")
@click.option(
    "--column",
    "columns",
    metavar="ROLE=NAME",
    multiple=True,
    callback=options.name_value_pairs,
    help="A manifest's column for path, caption, label, audio, start, end, start_frame, "
    "end_frame, timestamp, tracks or fields. An empty name turns the role off.",
)
@click.option(
    "--separator", help="Between the fields of a list or manifest.  [default: recognised]"
)
@_encoding_option
@click.option(
    "--no-companions",
    "companions",
    flag_value=False,
    default=True,
    help="Leave out the captions, annotations and sound that lie beside videos.",
)
@click.option("--images", is_flag=True, help="Pack images as stills even if they have no caption.")
@click.option(
    "--list-form",
    type=click.Choice(["range", "count", "labels", "label-range", "offset"]),
    help="What follows the path in a list.  [default: recognised]",
)
@click.option(
    "--exact-ranges", is_flag=True, help="Cut a video to its listed frames even if they start at 1."
)
@click.option(
    "--image-tmpl", help="Names of frames, such as img_{:05d}.jpg.  [default: recognised]"
)
@click.option(
    "--source-fps", default="29.97", show_default=True, help="Frame rate of frame folders and LMDB."
)
@click.option(
    "--field",
    "fields",
    metavar="NAME=WHERE",
    multiple=True,
    callback=_each_name_once,
    help="A video, image or array for each sample. WHERE is a folder, an ending or a column, then "
    "any settings: depth=.depth.mkv,interpolation=nearest.",
)
@click.option(
    "--flow", metavar="SOURCE", help="Folder, list or LMDB of optical flow, joined by name."
)
@click.option("--audio", metavar="SOURCE", help="Folder or list of sound files, joined by name.")
@click.option(
    "--no-audio",
    is_flag=True,
    help="Pack no sound: neither a video's own, nor that of a file beside it.",
)
@click.option(
    "--video-stream",
    type=int,
    metavar="N",
    help="Take this video stream, from 0.  [default: FFmpeg's choice]",
)
@click.option(
    "--audio-stream",
    type=int,
    metavar="N",
    help="Take this audio stream, from 0.  [default: FFmpeg's choice]",
)
@_strict_option
@_fault_tol_option
@_timeout_option
@options.workers
@_task_option
@_ray_option
@click.option("--transcode", is_flag=True, help="Re-encode for cheap decoding. This loses detail.")
@click.option(
    "--short-side",
    type=int,
    help="With --transcode: scale down to this, never up. Sides are rounded up to even.",
)
@click.option(
    "--fps",
    help="With --transcode: take the nearest frame for each tick of this rate, dropping or "
    "repeating some.",
)
@click.option(
    "--crf",
    type=float,
    help="With --transcode: the quality on x264's scale. Lower is finer and larger.  [default: 18]",
)
@click.option("--gop", type=int, help="With --transcode: frames between keyframes.  [default: 24]")
@click.option(
    "--codec",
    type=click.Choice(["h264", "mpeg2"]),
    help="With --transcode: mpeg2 decodes faster, and takes about twice the room.  [default: h264]",
)
def pack(sources: tuple[str, ...], out: str, ray: str | None, **given: Any) -> None:
    """Pack videos and their annotations into shards.

    A SOURCE is a video, an image, a folder, a manifest, a list, an LMDB database or a WebDataset
    tar, as a path or URL. Bad inputs are left out, and listed here and in the output folder. If it
    is stopped, the same command continues.

    Example: wdsvid pack my_videos -o shards
    """
    wdsvid.pack(sources, out, ray=ray or ray is not None, **given)


@click.command()
@click.argument("folder")
@click.option(
    "-o", "--out", metavar="OUT", help="Write to this folder or URL, not beside the tars."
)
@options.workers
@_strict_option
@click.option("--overwrite", is_flag=True, help="Also index the tars that were indexed before.")
@_task_option
@_ray_option
@_timeout_option
@_fault_tol_option
@_encoding_option
@click.option("--images", is_flag=True, help="Take images as stills even if they have no caption.")
@click.option("--no-audio", is_flag=True, help="Store videos that have sound again, without it.")
@click.option(
    "--field",
    "fields",
    metavar="NAME=ENDING",
    multiple=True,
    callback=_each_name_once,
    help="Make the members with this ending a field, with any settings: camera=.cam.npy,per=frame.",
)
def index(folder: str, out: str | None, ray: str | None, **given: Any) -> None:
    """Make a folder of WebDataset tars a dataset, without changing or copying them.

    FOLDER is a path or URL, or a brace pattern of tars. Each video is checked once, and bad ones
    are listed. The same command continues after a stop, and later takes in new and changed tars.

    Of shards that wdsvid packed, it makes the manifest and the indexes again from the tars, if all
    are sound, repeat no key, and are those that any manifest there lists. That brings an earlier
    version's indexes up to date. To give up a damaged shard, delete it, run this, and pack again
    with --append.

    Example: wdsvid index my_tars
    """
    from wdsvid.packing.indexing import run

    run.index(folder, out, ray=ray or ray is not None, **given)


@click.command()
@click.argument("out")
@_strict_option
def merge(out: str, strict: bool) -> None:
    """Finish a dataset that `pack` or `index` made with --task, or name the tasks that are missing.

    Example: wdsvid merge shards
    """
    from wdsvid.packing import finish, run

    run.conclude(finish.merge(out, strict), strict=strict, quiet=False)
