"""A folder of videos, frame folders or stills; or such folders, one for each class."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from wdsvid.media.ingest.webp import is_animated
from wdsvid.sources.classes import label_by_class
from wdsvid.sources.field_files import fields_among
from wdsvid.sources.frame_folders import FrameFolder
from wdsvid.sources.names import NUMBERED_IMAGE, is_image_name, is_video_name, name_below
from wdsvid.sources.origins import MediaFile
from wdsvid.sources.record import Details, Found, Record, Source
from wdsvid.sources.stills import stills_in


def recognises(source: Source) -> bool:
    return source.is_folder or is_video_name(source.path.name) or is_image_name(source.path.name)


def is_video(folder: Path, name: str) -> bool:
    if name.lower().endswith(".webp"):
        return is_animated(MediaFile(str(folder / name)).head())
    return is_video_name(name)


def videos_in(source: Source) -> Iterator[Path]:
    """Without those that `--field` takes."""
    walked = source.inventory.walk(source.path) if source.is_folder else ()
    videos = (path / name for path, one in walked for name in one.files if is_video(path, name))
    for video in videos if source.is_folder else [source.path]:
        if not (source.options.fields and source.inventory.is_field(str(video), source.path)):
            yield video


def _frame_folders(source: Source, stills: list[Path]) -> list[Path]:
    """Where a numbered image is a still, the others are no frames."""
    inventory, template = source.inventory, source.options.image_tmpl
    albums = (
        set() if template else {one.parent for one in stills if NUMBERED_IMAGE.fullmatch(one.name)}
    )
    return [
        path
        for path, one in (inventory.walk(source.path) if source.is_folder else ())
        if (one.has_frames or (template and one.images))
        and not (path in albums or inventory.is_field(str(path), source.path))
    ]


def find(source: Source) -> Found:
    root, nothing = source.root, Details()
    videos = list(videos_in(source))
    stills = list(stills_in(source, videos)) if source.is_folder else []
    folders = _frame_folders(source, stills)
    if fields := fields_among(videos + stills, folders, source):
        videos, stills, folders = (
            [one for one in paths if one not in fields] for paths in (videos, stills, folders)
        )
    # An animated teaser at the top is not to displace the classes or the frames below it.
    depths = {len(one.parents) for one in videos if is_video_name(one.name)}
    template = source.options.image_tmpl
    folders = [] if depths else folders
    if folders or len(depths) == 1:
        videos = [one for one in videos if len(one.parents) in depths]
    records = [Record(_name(one, root), MediaFile(str(one)), nothing) for one in videos]
    found = Found(root, records, source.unreadable_folders(), reading="videos (--layout folder)")
    _note_possible_fields(videos, found)
    if folders:
        found.root = root = root.parent if root in folders else root
        found.reading = "folders of frames (--layout folder)"
        for path in folders:
            records.append(Record(_name(path, root), FrameFolder(str(path), template), nothing))
    photos = [Record(_name(one, root), MediaFile(str(one)), nothing) for one in stills]
    if stills and not records:
        found.reading = "stills (--layout folder)"
    elif stills:
        found.reading = f"stills and {found.reading}"
    if source.options.images or source.options.layout == "classes":
        records += photos  # Otherwise a captioned cover would cost the videos their labels.
        photos = []
    if source.is_folder and source.options.layout != "folder":
        label_by_class(found, records, source)
    found.records = chain(found.records, photos)
    return found


def _note_possible_fields(videos: list[Path], found: Found) -> None:
    """Such as a.depth.mkv beside a.mp4."""
    stems = {str(one).rpartition(".")[0] for one in videos}
    for video in videos:
        stem, _, middle = str(video).rpartition(".")[0].rpartition(".")
        if stem in stems and middle.isalpha():
            found.tally.add(
                "Packed as a sample, though named after another: {video}. --field takes an ending "
                "such as .depth.mkv for a field.",
                video,
            )


def _name(path: Path, root: Path) -> str:
    return path.name if path.parent == root else name_below(path, root)
