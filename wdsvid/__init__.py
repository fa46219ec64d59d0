"""Frame-exact video clips, with their annotations and sound, from WebDataset shards.

`pack` writes the shards, a `Dataset` opens them, and a `Loader` runs a list of `stages` over them
and yields batches. The names in `__all__`, with those in `wdsvid.stages`, its `functional` and
`wdsvid.presets`, are the whole public interface.

The examples in their help run in the folder that `wdsvid demo -o FOLDER` makes, after these lines:

    import torch, wdsvid
    from wdsvid import stages
    dataset = wdsvid.Dataset("shards")
"""

from importlib import import_module
from typing import TYPE_CHECKING

from wdsvid import display, streams
from wdsvid.errors import Error, UsageError, warn_and_skip

if TYPE_CHECKING:
    from wdsvid import presets, stages
    from wdsvid.computing.run import compute_layer
    from wdsvid.explore.overlays import draw_keypoints
    from wdsvid.explore.views import show
    from wdsvid.loading.loader import Loader
    from wdsvid.loading.order.buckets import Bucket
    from wdsvid.loading.streaming.collation import collate
    from wdsvid.packing.layers.adding import add_layer
    from wdsvid.packing.run import pack
    from wdsvid.samples.randomness import rng
    from wdsvid.shards.dataset import Dataset
    from wdsvid.view.video import Video

__version__ = "0.2.0.dev0"

__all__ = [
    "Bucket",
    "Dataset",
    "Error",
    "Loader",
    "UsageError",
    "Video",
    "add_layer",
    "collate",
    "compute_layer",
    "draw_keypoints",
    "pack",
    "presets",
    "rng",
    "show",
    "stages",
    "warn_and_skip",
]

# Imported on first use: torch takes seconds to load, and packing does not need it.
_HOMES = {
    "Bucket": "wdsvid.loading.order.buckets",
    "Dataset": "wdsvid.shards.dataset",
    "Loader": "wdsvid.loading.loader",
    "Video": "wdsvid.view.video",
    "add_layer": "wdsvid.packing.layers.adding",
    "collate": "wdsvid.loading.streaming.collation",
    "compute_layer": "wdsvid.computing.run",
    "draw_keypoints": "wdsvid.explore.overlays",
    "show": "wdsvid.explore.views",
    "pack": "wdsvid.packing.run",
    "rng": "wdsvid.samples.randomness",
}

display.register(lambda shown: import_module("wdsvid.explore.views").as_html(shown))
streams.register(lambda: import_module("wdsvid.loading.streaming.stream").stream_of)

if not TYPE_CHECKING:  # Type checkers would otherwise accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name in ("presets", "stages"):
            return import_module(f"wdsvid.{name}")
        if name in _HOMES:
            globals()[name] = value = getattr(import_module(_HOMES[name]), name)
            return value
        raise AttributeError(f"module 'wdsvid' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
