"""SA-V: videos with JSONs of masklets for training, and trees of PNGs for validation."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from wdsvid.annotations.by_frame import frames_of
from wdsvid.annotations.coco_masks import CocoMasks
from wdsvid.annotations.drafts import Draft, MadeFor
from wdsvid.annotations.mask_files import MaskFiles
from wdsvid.errors import Error, about
from wdsvid.sources.inventory import Folder
from wdsvid.sources.listed_frames import ListedFrames, numbered_images
from wdsvid.sources.mask_trees import paired, trees_in, videos_in_tree
from wdsvid.sources.names import is_video_name, name_below, without_suffix
from wdsvid.sources.objects import has_other_videos, made_for, new_object, refusing
from wdsvid.sources.origins import MediaFile, Origin
from wdsvid.sources.parsing.text import TextReader
from wdsvid.sources.parsing.values import as_integer, as_list, as_object
from wdsvid.sources.peeking import has_words
from wdsvid.sources.record import Details, Found, Record, Source
from wdsvid.sources.tally import Tally

_ENDINGS = "_manual.json", "_auto.json"
_TREE = "JPEGImages_24fps", "Annotations_6fps"
_FPS, _STEP = Fraction(24), 4
_FILES_TRIED = 8


def recognises(source: Source) -> bool:
    trees = [frames.parent for frames, _ in trees_in(source, *_TREE)]
    if trees and not has_other_videos(source, trees):
        return True
    if not (source.is_folder or source.path.name.startswith("sav_")):
        return False
    files = (path / name for path, one in _folders(source) for name in one.files if _is_json(name))
    return any(has_words(str(one), ['"masklet":']) for one in islice(files, _FILES_TRIED))


def _is_json(name: str) -> bool:
    return name.endswith(_ENDINGS) and name[0] != "."


def _folders(source: Source) -> Iterable[tuple[Path, Folder]]:
    """A single video comes with its JSONs, and a single JSON with its video."""
    path, inventory = source.path, source.inventory
    if source.is_folder:
        return inventory.walk(path)
    if _is_json(path.name):
        others = [f"{path.name.rpartition('_')[0]}.mp4"]
    else:
        others = [without_suffix(path.name) + ending for ending in _ENDINGS]
    files = [path.name, *(name for name in others if inventory.has(path.parent, name))]
    return [(path.parent, Folder([], files, Tally()))]


def _videos(source: Source) -> Iterator[tuple[Path, bool, dict[str, Path]]]:
    """Each video or frame folder, whether it is there, and its JSONs by kind."""
    for folder, inside in _folders(source):
        files: dict[str, dict[str, Path]] = {}
        for name in filter(_is_json, inside.files):
            stem, _, kind = name.removesuffix(".json").rpartition("_")
            files.setdefault(stem, {})[kind] = folder / name
        videos = [(without_suffix(name), name) for name in inside.files if is_video_name(name)]
        videos += [(stem, stem) for stem in sorted(files.keys() - dict(videos).keys())]
        present = {*inside.files, *inside.subfolders}
        for stem, name in videos:
            if not source.inventory.is_field(str(folder / name), source.path):
                yield folder / name, name in present, files.get(stem, {})


def find(source: Source) -> Found:
    found, inventory = Found(source.root, reading="SA-V (--layout sav)"), source.inventory

    def records() -> Iterator[Record]:
        for path, is_there, files in _videos(source):
            inventory.reserved.update(map(str, files.values()))
            with refusing(name := name_below(path, source.root), found):
                origin: Origin = MediaFile(str(path))
                if not is_video_name(path.name):
                    if not (frames := numbered_images(path, inventory) if is_there else {}):
                        file = next(iter(files.values()))
                        raise Error(f"{file}: its video is missing. Put {path.name}.mp4 beside it.")
                    origin = ListedFrames(str(path), tuple(frames.values()), _FPS)
                yield Record(name, origin, partial(_training, files))
        for tree in trees_in(source, *_TREE):
            for name, path, twin in videos_in_tree(*tree, source, found):
                with refusing(name, found):
                    frames = numbered_images(path, inventory)
                    drafts = [*_validation(twin, frames, source)] if twin else []
                    origin = ListedFrames(str(path), tuple(frames.values()), _FPS)
                    yield Record(name, origin, Details(drafts=drafts))
        found.refusals += source.unreadable_folders()

    found.records = records()
    return found


def _validation(twin: Path, frames: dict[int, str], source: Source) -> Iterator[Draft]:
    inside = source.inventory.folder(twin)
    if inside.images:
        raise Error(f"{twin}: it has masks of no object. Give each object a numbered folder.")
    for name in inside.subfolders:
        with about(folder := twin / name):
            draft = new_object(as_integer(name, "its name"), "manual", folder, MadeFor())
        rows = paired(frames, numbered_images(folder, source.inventory, only_png=True), folder)
        draft.masks, draft.derives_boxes = MaskFiles(folder, rows), True
        draft.annotated_frames = [*frames_of(rows)]
        yield draft


def _training(files: dict[str, Path], reader: TextReader) -> Details:
    details = Details()
    for kind in (one for one in ("manual", "auto") if one in files):
        with about(files[kind]):
            content = as_object(reader.json(files[kind]), "its content")
            first = 1 + max((one.person or 0 for one in details.drafts), default=-1)
            details.drafts += _masklets(content, kind, first, files[kind])
        details.meta = {k: v for k, v in content.items() if k.startswith("video_")} | details.meta
    return details


def _masklets(content: dict[str, Any], kind: str, first: int, file: Path) -> Iterator[Draft]:
    fit = made_for(*map(content.get, ("video_frame_count", "video_width", "video_height")))
    each = enumerate(as_list(content.get("masklet"), "masklet"))
    frames = {i: as_list(one, f"masklet[{i}]") for i, one in each if one is not None}
    usual = list(range(max(map(len, frames.values()), default=0)))
    ids = [
        as_integer(n, "a masklet_id")
        for n in as_list(content.get("masklet_id", usual), "masklet_id")
    ]
    if len(set(ids)) < len(ids):
        raise Error("masklet_id repeats a number. Give each object its own.")
    for i, masks in frames.items():
        if len(masks) != len(ids):
            raise Error(
                f"masklet[{i}] has {len(masks)} masks for {len(ids)} objects. Give null for an "
                "object that is not annotated."
            )
    for place, number in enumerate(ids):
        rows = [(_STEP * i, its[place]) for i, its in frames.items() if its[place] is not None]
        draft = new_object(first + number, kind, file, fit)
        draft.masks, draft.derives_boxes = CocoMasks(rows, f"{file}, masklet {number}"), True
        draft.annotated_frames = [*frames_of(rows)]
        yield draft
