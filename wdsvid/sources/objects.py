"""What the layouts of tracked objects share."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from wdsvid.annotations.drafts import FRAME_KEYS, WHOLE_OBJECT, Detection, Draft, MadeFor
from wdsvid.errors import Error, UnavailableError, UsageError
from wdsvid.sources.names import is_video_name
from wdsvid.sources.parsing.text import TextReader
from wdsvid.sources.parsing.values import as_detection, as_integer, as_number, wrong
from wdsvid.sources.record import Found, Refusal, Source


def new_object(number: int | None, category: str | None, origin: object, fit: MadeFor) -> Draft:
    draft = Draft(number, WHOLE_OBJECT, [], category=category, made_for=fit)
    draft.origins = dict.fromkeys(FRAME_KEYS, origin)
    return draft


def made_for(frames: Any, width: Any, height: Any) -> MadeFor:
    """From what a file says of its video, of which any may be missing."""
    named = {"the number of frames": frames, "the width": width, "the height": height}
    count, x, y = (max(0, as_integer(value or 0, what)) for what, value in named.items())
    return MadeFor(count or None, (x, y) if x and y else None)


def sized_box(frame: int, box: Sequence[Any], confidence: Any, what: str) -> Detection:
    numbers = [as_number(one, f"a number of {what}") for one in box]
    if len(numbers) != 4 or min(numbers[2:]) < 0:
        raise wrong(what, box, "left, top, and a width and height of 0 or more")
    x, y, width, height = numbers
    return as_detection(frame, (x, y, x + width, y + height), confidence, what)


def note_ignored(reader: TextReader, video: str) -> None:
    reader.notes[video] = "Regions that are marked as ignored or as crowds are left out of {video}."


def has_other_videos(source: Source, trees: Collection[Path]) -> bool:
    """A stray tree of annotations must not hide the videos elsewhere."""
    own = set(trees)
    walked = source.inventory.walk(source.path)
    folders = (path for path, one in walked if any(map(is_video_name, one.files)))
    return any(own.isdisjoint((path, *path.parents)) for path in folders)


@contextmanager
def refusing(name: str, found: Found) -> Iterator[None]:
    try:
        yield
    except (UnavailableError, UsageError):
        raise
    except Error as error:
        found.refusals.append(Refusal(name, str(error)))
