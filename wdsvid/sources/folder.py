"""A folder of videos, each with optional files beside it; or such folders, one for each class."""

import posixpath
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from wdsvid.errors import Error, counted
from wdsvid.shards.index import INDEX_SUFFIX
from wdsvid.sources.classes import label_by_class
from wdsvid.sources.frame_folders import FrameFolder, has_frames
from wdsvid.sources.names import SOUND_SUFFIXES, is_video_name, name_below
from wdsvid.sources.origins import MediaFile
from wdsvid.sources.record import Details, Found, Options, Record, Refusal
from wdsvid.sources.sidecar import read_sidecar
from wdsvid.sources.tars import tars_in
from wdsvid.sources.text import read_text
from wdsvid.storage.paths import listing, path_of, walk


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
    if tars := [one for one in tars_in(path) if not one.with_suffix(INDEX_SUFFIX).is_file()]:
        found.notes.append(
            f"{counted(len(tars), 'tar')}, such as {tars[0]}, lay beside the videos and did not "
            "count as input. Give tars by name, or use --layout webdataset."
        )
    found.records = videos
    if options.layout != "folder":
        label_by_class(found, videos, is_asked=options.layout == "classes")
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
