"""Trees with a folder of frames for each video, and PNG masks in a tree beside it."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from wdsvid.errors import Error
from wdsvid.sources.names import name_below
from wdsvid.sources.record import Found, Refusal, Source


def trees_in(source: Source, frames: str, masks: str) -> list[tuple[Path, Path]]:
    """Folders of these names that lie side by side. That of masks may have a longer name."""
    trees = []
    for path, one in source.inventory.walk(source.path) if source.is_folder else ():
        beside = sorted(name for name in one.subfolders if name.startswith(masks))
        if (
            frames in one.subfolders
            and beside
            and source.inventory.folder(path / frames).subfolders
        ):
            trees.append((path / frames, path / beside[0]))
    return trees


def videos_in_tree(
    frames: Path, masks: Path, source: Source, found: Found
) -> Iterator[tuple[str, Path, Path | None]]:
    """Each one's name, its frames and its folder of masks. Masks without frames are refused."""
    inventory = source.inventory
    left = dict(inventory.walk(masks))
    for path, one in inventory.walk(frames):
        if one.images and path != frames:
            twin = masks / name_below(path, frames)
            has_masks = twin in left
            for below, _ in inventory.walk(twin) if has_masks else ():
                left.pop(below, None)
                inventory.claimed.add(str(below))
            yield name_below(path, source.path), path, twin if has_masks else None
    for path in (path for path, one in left.items() if one.images):
        missing = frames / name_below(path, masks)
        cause = f"{path}: these masks have no frames in {missing}. Restore them, or remove these."
        found.refusals.append(Refusal(name_below(missing, source.path), cause))
        inventory.claimed.add(str(path))


def paired(
    frames: Mapping[int, str], masks: Mapping[int, str], folder: Path
) -> list[tuple[int, str]]:
    """Each mask's frame. All are named by number, and in order."""
    places = {number: place for place, number in enumerate(frames)}
    if not (strays := [name for number, name in masks.items() if number not in places]):
        return [(places[number], name) for number, name in masks.items()]
    # One may count from 0 and the other from 1.
    if len(frames) == len(masks) and len({a - b for a, b in zip(frames, masks, strict=True)}) == 1:
        return list(enumerate(masks.values()))
    raise Error(f"{folder / strays[0]}: no frame has its number. Restore that, or remove the mask.")
