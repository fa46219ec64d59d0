"""A folder of videos, each with optional files beside it; or such folders, one for each class."""

import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from wdsvid.errors import Error, counted
from wdsvid.sources.frame_folders import FrameFolder, has_frames
from wdsvid.sources.names import SOUND_SUFFIXES, is_video_name, name_below
from wdsvid.sources.origins import MediaFile
from wdsvid.sources.record import Details, Found, Options, Record, Refusal
from wdsvid.sources.sidecar import read_sidecar
from wdsvid.sources.text import read_text
from wdsvid.storage.paths import listing, path_of, walk

_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing", "eval"}


def recognises(path: Path, options: Options) -> bool:
    return is_video_name(path.name) or path.is_dir()


def find(path: Path, options: Options) -> Found:
    if not path.is_dir():
        names = [] if str(path).startswith("http") else listing(path.parent)[1]
        return Found(path.parent, list(_records(path.parent, path.parent, [path.name], names)))
    found, frame_folders = Found(path), []
    videos: list[Record] = []

    def unreadable(folder: Path, error: Error) -> None:
        found.refusals.append(Refusal(name_below(folder, path), str(error)))

    for folder, _, names in walk(path, unreadable):
        videos += _records(path, folder, filter(is_video_name, names), names)
        if has_frames(names) or (options.image_tmpl and any(map(_is_png, names))):
            frame_folders.append(folder)
    if videos and options.flow:
        flow = path_of(options.flow)
        frame_folders = [one for one in frame_folders if flow not in (one, *one.parents)]
    if videos and frame_folders:
        found.notes.append(
            f"{counted(len(frame_folders), 'folder')} of images, such as {frame_folders[0]}, lay "
            "among the videos and did not count as input. Give frame folders by themselves, "
            "and flow with --flow."
        )
    elif frame_folders:
        found.root = root = path.parent if path in frame_folders else path
        for folder in frame_folders:
            sidecars = (folder.parent / f"{folder.name}{suffix}" for suffix in (".txt", ".json"))
            details = partial(_read_details, *(one if one.is_file() else None for one in sidecars))
            images = FrameFolder(str(folder), options.image_tmpl)
            videos.append(Record(name_below(folder, root), images, details))
    found.records = videos
    if options.layout != "folder":
        _label_by_class(found, videos, is_asked=options.layout == "classes")
    return found


def _is_png(name: str) -> bool:
    return name.lower().endswith(".png")


def _records(
    root: Path, folder: Path, videos: Iterable[str], names: Iterable[str]
) -> Iterator[Record]:
    beside = {
        (stem, suffix.lower()): stem + suffix for stem, suffix in map(posixpath.splitext, names)
    }
    above = "" if folder == root else f"{name_below(folder, root)}/"

    def companion(video: str, *suffixes: str) -> Path | None:
        stems = posixpath.splitext(video)[0], video
        keys = ((stem, suffix) for suffix in suffixes for stem in stems)
        return next((folder / beside[key] for key in keys if key in beside), None)

    for video in videos:
        details = partial(_read_details, companion(video, ".txt"), companion(video, ".json"))
        sound = companion(video, *SOUND_SUFFIXES)
        file = MediaFile(str(folder / video))
        yield Record(above + video, file, details, sound=MediaFile(str(sound)) if sound else None)


def _read_details(text: Path | None, annotations: Path | None) -> Details:
    details = read_sidecar(annotations) if annotations else Details()
    caption = read_text(text).strip() if text else ""
    if not details.caption:
        details.caption = caption
    elif caption and caption != details.caption:
        details.meta.setdefault("txt", caption)
    return details


def _label_by_class(found: Found, records: list[Record], is_asked: bool) -> None:
    """Unasked, only bare videos that lie just one level down are taken for classes."""
    classes = sorted({record.name.partition("/")[0] for record in records})
    depths = {record.name.count("/") for record in records}
    if is_asked and 0 in depths:
        raise Error(f"{found.root}: some of its videos are in no class's folder. Move them.")
    is_bare = not any(any(getattr(record.read_details, "args", ())) for record in records)
    is_likely = depths == {1} and len(classes) > 1 and _SPLITS.isdisjoint(map(str.lower, classes))
    if not (is_asked or (is_likely and is_bare)):
        return
    labels = {name: label for label, name in enumerate(classes)}
    found.classes = classes
    found.records = (
        one._replace(read_details=partial(_labelled, one, labels[one.name.partition("/")[0]]))
        for one in records
    )
    found.notes.append(
        f"Labels 0 to {len(classes) - 1} are the folders in {found.root}, in sorted order. "
        "--layout folder gives no labels."
    )


def _labelled(record: Record, label: int) -> Details:
    details = record.read_details()
    return replace(
        details, label=label, meta={**details.meta, "class": record.name.partition("/")[0]}
    )
