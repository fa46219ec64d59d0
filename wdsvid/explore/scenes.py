"""What there is to see of one sample, whether it is still a view or already tensors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from wdsvid.explore.overlays import Timeline
from wdsvid.shards.format.rows import split_key

SAMPLE_RATE = 22050
PLAIN_FPS = 24  # For frames whose times are not known.


@dataclass
class Scene:
    title: str = ""
    caption: str = ""
    facts: list[str] = field(default_factory=list)
    size: tuple[int, int] = (0, 0)
    numbers: Sequence[int] = ()  # Each frame's number in the source.
    draw: Callable[[Sequence[int]], Iterator[Image.Image]] = lambda _: iter(())  # By position.
    times: NDArray[np.float64] | None = None  # Of each frame, and then of the end.
    sound: Callable[[], NDArray[np.float32]] | None = None  # Mono, at SAMPLE_RATE.
    timeline: Timeline | None = None
    panels: dict[str, list[Image.Image]] = field(default_factory=dict)

    def spread(self, count: int) -> list[Image.Image]:
        return list(self.draw(spread(len(self.numbers), count)))


def spread(length: int, count: int) -> list[int]:
    positions: list[int] = (
        np.linspace(0, length - 1, min(count, length)).round().astype(int).tolist()
    )
    return positions


def fitted(width: float, height: float, side: int) -> tuple[int, int]:
    """An even size of these proportions: at most `side` each way, and large enough to write on."""
    scale = min(side / max(width, height), max(1, 200 / max(width, height)))
    return max(2, 2 * round(width * scale / 2)), max(2, 2 * round(height * scale / 2))


def described(sample: dict[str, Any], facts: list[str]) -> Scene:
    """Presets give the source and the caption other names."""
    names = sample.get("source"), sample.get("video_path"), sample.get("__key__")
    if span := sample.get("span"):
        facts.append(f"{span['unit']} {span['start']:g} to {span['end']:g}")
    if row := split_key(str(sample.get("__key__")))[1]:
        facts.append(f"row {row}")
    if (label := sample.get("label")) is not None:
        is_hot = getattr(label, "ndim", 0) == 1 and label.is_floating_point()
        label = label.nonzero().ravel() if is_hot else label
        facts.append(f"label {label.tolist() if hasattr(label, 'tolist') else label}")
    caption = sample.get("caption", sample.get("instance_prompt", ""))
    return Scene(str(next(filter(None, names), "")), str(caption), facts)
