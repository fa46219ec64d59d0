"""A folder of videos or of frame folders; or such folders, one for each class."""

from collections.abc import Iterator
from pathlib import Path

from wdsvid.media.ingest.webp import is_animated
from wdsvid.sources.classes import label_by_class
from wdsvid.sources.frame_folders import FrameFolder
from wdsvid.sources.names import is_video_name, name_below
from wdsvid.sources.origins import MediaFile
from wdsvid.sources.record import Details, Found, Record, Source


def recognises(source: Source) -> bool:
    return source.is_folder or is_video(source.path.parent, source.path.name)


def is_video(folder: Path, name: str) -> bool:
    if name.lower().endswith(".webp"):
        return is_animated(MediaFile(str(folder / name)).head())
    return is_video_name(name)


def videos_in(source: Source) -> Iterator[Path]:
    if not source.is_folder:
        yield source.path
        return
    for path, folder in source.inventory.walk(source.path):
        yield from (path / name for name in folder.files if is_video(path, name))


def find(source: Source) -> Found:
    root, nothing = source.root, Details()
    videos = list(videos_in(source))
    # An animated teaser at the top is not to displace the classes or the frames below it.
    depths = {len(one.parents) for one in videos if is_video_name(one.name)}
    template = source.options.image_tmpl
    walked = source.inventory.walk(root) if source.is_folder and not depths else ()
    folders = [path for path, one in walked if one.has_frames or (template and one.images)]
    if folders or len(depths) == 1:
        videos = [one for one in videos if len(one.parents) in depths]
    records = [Record(_name(one, root), MediaFile(str(one)), nothing) for one in videos]
    found = Found(root, records, source.unreadable_folders(), reading="videos (--layout folder)")
    if folders:
        found.root = root = root.parent if root in folders else root
        found.reading = "folders of frames (--layout folder)"
        for path in folders:
            records.append(Record(_name(path, root), FrameFolder(str(path), template), nothing))
    if source.is_folder and source.options.layout != "folder":
        label_by_class(found, records, source)
    return found


def _name(path: Path, root: Path) -> str:
    return path.name if path.parent == root else name_below(path, root)
