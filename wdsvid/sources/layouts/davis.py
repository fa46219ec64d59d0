"""DAVIS and YouTube-VOS: `JPEGImages` and `Annotations`, whose palette indices are objects."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from wdsvid.annotations.by_frame import frames_of
from wdsvid.annotations.drafts import MadeFor
from wdsvid.annotations.label_maps import objects_in
from wdsvid.errors import about
from wdsvid.sources.listed_frames import listed_frames, numbered_images
from wdsvid.sources.mask_trees import paired, trees_in, videos_in_tree
from wdsvid.sources.objects import has_other_videos, new_object, refusing
from wdsvid.sources.parsing.text import TextReader
from wdsvid.sources.parsing.values import as_category, as_list, as_object
from wdsvid.sources.record import Details, Found, Record, Source


def recognises(source: Source) -> bool:
    trees = trees_in(source, "JPEGImages", "Annotations")
    folders = (one for _, masks in trees for _, one in source.inventory.walk(masks))
    has_masks = any(".png" in one.images for one in folders)
    return has_masks and not has_other_videos(source, [frames.parent for frames, _ in trees])


def find(source: Source) -> Found:
    found = Found(source.root, reading="frames with palette masks, as in DAVIS (--layout davis)")
    inventory = source.inventory

    def records() -> Iterator[Record]:
        for images, masks in trees_in(source, "JPEGImages", "Annotations"):
            described, splits = _described(images.parent, source), _splits(images.parent, source)
            for name, path, twin in videos_in_tree(images, masks, source, found):
                with refusing(name, found):
                    frames = numbered_images(path, inventory)
                    pngs = numbered_images(twin, inventory, only_png=True) if twin else {}
                    rows = paired(frames, pngs, twin or masks)
                    meta = {"split": splits[path.name]} if path.name in splits else {}
                    read = partial(
                        _details, twin or masks, rows, described.get(path.name, {}), meta
                    )
                    origin = listed_frames(path, [*frames.values()], None, found.tally)
                    yield Record(name, origin, read)
        found.refusals += source.unreadable_folders()

    found.records = records()
    return found


def _described(tree: Path, source: Source) -> dict[str, Any]:
    """YouTube-VOS lists each video's objects."""
    if "meta.json" not in source.inventory.folder(tree).files:
        return {}
    source.inventory.reserved.add(str(file := tree / "meta.json"))
    with about(file):
        content = as_object(source.reader.json(file), "its content")
        return as_object(content.get("videos", {}), "videos")


def _splits(tree: Path, source: Source) -> dict[str, str]:
    """DAVIS lists the videos of each split."""
    splits: dict[str, str] = {}
    folder = tree / "ImageSets/2017"
    for name in source.inventory.folder(folder, keep=False).files:
        if name.endswith(".txt") and name != "trainval.txt":
            source.inventory.reserved.add(str(folder / name))
            splits |= dict.fromkeys(source.reader.text(folder / name).split(), name[:-4])
    return splits


def _details(
    folder: Path, rows: list[tuple[int, str]], video: Any, meta: dict[str, Any], reader: TextReader
) -> Details:
    details, stems = Details(meta=dict(meta)), {name.rpartition(".")[0] for _, name in rows}
    for number, masks in objects_in(folder, rows).items():
        with about("meta.json"):
            objects = as_object(as_object(video, "its entry").get("objects", {}), "objects")
            entry = as_object(objects.get(str(number), {}), f"object {number}")
            category = as_category(entry.get("category"), "category")
            # In the validation set, a PNG has only the objects that first appear in it.
            is_withheld = not stems.issuperset(map(str, as_list(entry.get("frames", []), "frames")))
        draft = new_object(number, category, folder, MadeFor(None, masks.size))
        draft.masks, draft.derives_boxes = masks, True
        draft.annotated_frames = [*frames_of(masks.rows)] if is_withheld else [*frames_of(rows)]
        details.drafts.append(draft)
    return details
