"""The `requires` lists, by which a reader refuses what it would misread."""

from collections.abc import Sequence

from wdsvid.errors import Error
from wdsvid.media.streams import Media

ALWAYS_REQUIRED = ("v1",)
ROWS, FOREIGN = "rows", "foreign"
UNDERSTOOD = (*ALWAYS_REQUIRED, "left_crop", "pcm", "ffv1", ROWS, FOREIGN)


def requirements(*medias: Media) -> list[str]:
    codecs = [video.codec for media in medias for video in (media.video, *media.flow)]
    needs = {
        "left_crop": any(codec.crops_left for codec in codecs),
        "pcm": any(one.audio and one.audio.codec.name.startswith("pcm") for one in medias),
        "ffv1": any(codec.name == "ffv1" for codec in codecs),
    }
    return [*ALWAYS_REQUIRED, *(name for name, is_needed in needs.items() if is_needed)]


def check_requirements(requires: Sequence[str]) -> None:
    if unknown := [feature for feature in requires if feature not in UNDERSTOOD]:
        raise Error(
            f"it requires {unknown[0]!r}, which this version does not know. Upgrade wdsvid."
        )
