"""Labels from the names of folders: CLASS/video, or SPLIT/CLASS/video."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

from wdsvid.errors import Error
from wdsvid.sources.companions import by_key, companions_of
from wdsvid.sources.inventory import Inventory
from wdsvid.sources.names import is_image_name, is_video_name
from wdsvid.sources.parsing.text import TextReader
from wdsvid.sources.record import Details, Found, Record, Source

_SPLIT = re.compile(
    r"(?<![a-z])(train(ing)?|val(id(ation)?)?|dev|test(ing)?|eval)(?![a-z])", re.IGNORECASE
)


def label_by_class(found: Found, records: list[Record], source: Source) -> None:
    """Unasked, only bare videos that lie just one level below a split or the root get labels."""
    root = found.root or source.root
    inventory, is_asked = source.inventory, source.options.layout == "classes"
    paths = [record.name.split("/") for record in records]
    if is_asked and any(len(path) == 1 for path in paths):
        raise Error(f"{found.root}: some of its videos are in no class's folder. Move them.")
    tops, depths = {path[0] for path in paths}, set(map(len, paths))
    has_splits = len(forms := set(map(_form, tops))) == 1 and None not in forms
    # A test set may have no classes.
    has_splits &= max(depths, default=0) >= 3 and (is_asked or depths <= {2, 3})
    is_flat = is_asked or (depths == {2} and 2 * sum(map(_is_split, tops)) < len(tops))
    if not (has_splits or is_flat) or (not is_asked and _are_described(root, paths, inventory)):
        return
    by_split: dict[Path, set[str]] = defaultdict(set)
    for path in paths:
        by_split[root / path[0] if has_splits else root].update(path[has_splits:-1][:1])
    splits = [] if has_splits else _other_splits(root, inventory)
    for split in splits:
        by_split[split] = set(_classes_in(split, source, is_asked))
        if error := inventory.unreadable.get(split):
            raise Error(f"{root}, whose labels depend on the splits beside it: {error}")
    uses = Counter(name for names in by_split.values() for name in names)
    for split, names in list(by_split.items()) if len(uses) > len(by_split) > 1 else ():
        if len(names) == 1 and uses[min(names)] == 1 and not (is_asked and split == root):
            del by_split[split]  # Such as test/all, which holds videos of no known class.
    names = set().union(*by_split.values())
    if (len(names) < 2 and not is_asked) or not (has_splits or root in by_split):
        return
    empty = {name for split in by_split for name in _empty_classes(split, inventory)} - names
    classes = sorted(names | empty)
    labels = {name: label for label, name in enumerate(classes)}

    def labelled(record: Record, path: list[str]) -> Record:
        meta = {"split": path[0]} if has_splits else {}
        meta |= {"class": path[has_splits]} if len(path) > 1 + has_splits else {}
        label = labels.get(meta.get("class", ""))
        return record._replace(read_details=partial(_with, record, label, meta))

    found.classes, found.records = classes, map(labelled, records, paths)
    found.reading = "a folder for each class (--layout classes)"
    found.split = root.name if splits else None
    where = f"the splits of {found.root}" if has_splits else str(found.root)
    where += "".join(f" and {one.name}" for one in splits)
    found.notes.append(
        f"Labels 0 to {len(classes) - 1} are the folders in {where}, in sorted order. "
        + (f"Empty or unreadable ones, such as {min(empty)}, count. " if empty else "")
        + "--layout folder gives no labels."
    )


def _are_described(root: Path, paths: list[list[str]], inventory: Inventory) -> bool:
    for above, its in groupby(paths, lambda path: path[:-1]):
        beside = by_key(inventory.folder(root.joinpath(*above)).files)
        if beside and any(any(companions_of(path[-1], beside)[:2]) for path in its):
            return True
    return False


def in_split(record: Record, split: str) -> Record:
    return record._replace(read_details=partial(_with, record, None, {"split": split}))


def _with(record: Record, label: int | None, meta: dict[str, str], reader: TextReader) -> Details:
    details = record.read_details(reader)
    label_given = details.label if label is None else label
    return replace(details, label=label_given, meta={**details.meta, **meta})


def _is_split(name: str) -> bool:
    """One such name among many is a class, as a train is."""
    return bool(_SPLIT.fullmatch(name))


def _form(name: str) -> str | None:
    """What the splits of one dataset share, as train_256 and val_256 do. None for no split."""
    form, count = _SPLIT.subn("*", name)
    return form if count else None


def _other_splits(root: Path, inventory: Inventory) -> list[Path]:
    names = inventory.folder(root.parent).subfolders if (form := _form(root.name)) else []
    return [root.parent / name for name in names if name != root.name and _form(name) == form]


def _classes_in(split: Path, source: Source, at_any_depth: bool) -> Iterator[str]:
    inventory = source.inventory
    for name in inventory.folder(split).subfolders:
        for path, folder in inventory.walk(split / name):
            depth = 0 if at_any_depth else len(path.parents) - len(split.parents) - 1
            has_stills = source.options.images and (
                folder.images or any(map(is_image_name, folder.files))
            )
            has_videos = not depth and (has_stills or any(map(is_video_name, folder.files)))
            if has_videos or (folder.has_frames and (at_any_depth or depth == 1)):
                yield name
                break


def _empty_classes(place: Path, inventory: Inventory) -> Iterator[str]:
    """They count, as do unreadable ones, or the classes after them would shift."""
    for name in inventory.folder(place).subfolders:
        folders, files, images = inventory.folder(place / name, keep=False)
        is_empty = not (folders or images or any(one[0] != "." for one in files))
        if is_empty and name != "lost+found" and str(place / name) != inventory.output:
            yield name
