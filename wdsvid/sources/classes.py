"""Labels from the names of folders: CLASS/video, or SPLIT/CLASS/video."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from wdsvid.errors import Error, about
from wdsvid.sources.frame_folders import has_frames
from wdsvid.sources.names import is_video_name
from wdsvid.sources.record import Details, Found, Record
from wdsvid.storage.paths import listing

_SPLIT = re.compile(
    r"(?<![a-z])(train(ing)?|val(id(ation)?)?|dev|test(ing)?|eval)(?![a-z])", re.IGNORECASE
)


def label_by_class(found: Found, records: list[Record], is_asked: bool) -> None:
    """Unasked, only bare videos that lie just one level below a split or the root get labels."""
    assert found.root
    paths = [record.name.split("/") for record in records]
    if is_asked and any(len(path) == 1 for path in paths):
        raise Error(f"{found.root}: some of its videos are in no class's folder. Move them.")
    if not is_asked and any(any(getattr(one.read_details, "args", ())) for one in records):
        return
    tops, depths = {path[0] for path in paths}, set(map(len, paths))
    has_splits = len(forms := set(map(_form, tops))) == 1 and None not in forms
    # A test set may have no classes.
    has_splits &= max(depths, default=0) >= 3 and (is_asked or depths <= {2, 3})
    if has_splits:
        names = {path[1] for path in paths if len(path) > 2}
    elif is_asked or (depths == {2} and 2 * sum(map(_is_split, tops)) < len(tops)):
        names = tops
    else:
        return
    splits = [] if has_splits else _other_splits(found.root)
    with about(f"{found.root}, whose labels depend on the splits beside it"):
        classes = sorted(names.union(*map(_classes_in, splits)))
    if len(classes) < 2 and not is_asked:
        return
    labels = {name: label for label, name in enumerate(classes)}

    def labelled(record: Record, path: list[str]) -> Record:
        meta = {"split": path[0]} if has_splits else {}
        meta |= {"class": path[has_splits]} if len(path) > 1 + has_splits else {}
        label = labels.get(meta.get("class", ""))
        return record._replace(read_details=partial(_with, record, label, meta))

    found.classes, found.records = classes, map(labelled, records, paths)
    found.split = found.root.name if splits else None
    where = f"the splits of {found.root}" if has_splits else str(found.root)
    where += "".join(f" and {one.name}" for one in splits)
    found.notes.append(
        f"Labels 0 to {len(classes) - 1} are the folders in {where}, in sorted order. "
        "--layout folder gives no labels."
    )


def in_split(record: Record, split: str) -> Record:
    return record._replace(read_details=partial(_with, record, None, {"split": split}))


def _with(record: Record, label: int | None, meta: dict[str, str]) -> Details:
    details = record.read_details()
    label_given = details.label if label is None else label
    return replace(details, label=label_given, meta={**details.meta, **meta})


def _is_split(name: str) -> bool:
    """One such name among many is a class, as a train is."""
    return bool(_SPLIT.fullmatch(name))


def _form(name: str) -> str | None:
    """What the splits of one dataset share, as train_256 and val_256 do. None for no split."""
    form, count = _SPLIT.subn("*", name)
    return form if count else None


def _other_splits(root: Path) -> list[Path]:
    if (form := _form(root.name)) is None:
        return []
    try:
        names = listing(root.parent)[0]
    except Error:  # Then there are none that could be packed beside it.
        return []
    return [root.parent / name for name in names if name != root.name and _form(name) == form]


def _classes_in(split: Path) -> Iterator[str]:
    for name in listing(split)[0]:
        folders, files = listing(split / name)
        frames = (has_frames(listing(split / name / one)[1]) for one in folders)
        if any(map(is_video_name, files)) or any(frames):
            yield name
