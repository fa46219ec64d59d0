"""`show`: look at a video, a sample, a batch, or a sample on its way through a pipeline."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import IO, Any

from wdsvid.errors import Error, UsageError, check_integer
from wdsvid.explore import pages
from wdsvid.explore.decoded_scenes import decoded_scene
from wdsvid.explore.lazy_scenes import lazy_scene
from wdsvid.explore.levels import Levels
from wdsvid.explore.overview import overview_of
from wdsvid.explore.pictures import sheet_of, write_film
from wdsvid.explore.scenes import Scene, spread
from wdsvid.packing.ownership import save_preview
from wdsvid.samples.batches import is_batch, split
from wdsvid.samples.randomness import SEED, derive_seed
from wdsvid.shards.dataset import Dataset
from wdsvid.shards.format.sample import Sample
from wdsvid.stages import Normalize, Parse
from wdsvid.stages.base import Transform
from wdsvid.stages.compose import flattened
from wdsvid.stages.steering import steered
from wdsvid.view.video import Video

SUFFIXES = (".png", ".mp4", ".html")
_SAMPLES_SHOWN = 8


class Showing:
    """A notebook displays it, and `save` writes it to a file."""

    def __init__(self, scenes: Sequence[Scene]) -> None:
        self._scenes = scenes

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a .png contact sheet, an .mp4 film or an .html gallery.

        Args:
            path: Where. Its suffix chooses the form.
            overwrite: Whether to replace a file that is not an earlier preview.
        """
        target = Path(path)
        check_suffix(target)

        def write(file: IO[bytes]) -> None:
            if target.suffix.lower() == ".png":
                sheet_of(self._scenes).save(file, "PNG")
            elif target.suffix.lower() == ".mp4":
                write_film(self._scenes, file, titled=True)
            else:
                file.write(pages.page(target.stem, self._repr_html_()).encode())

        try:
            save_preview(target, write, overwrite)
        except OSError as error:
            raise Error(
                f"{path}: it cannot be written ({error.strerror}). Check the path."
            ) from error

    def _repr_html_(self) -> str:
        return pages.cards(self._scenes)

    def __repr__(self) -> str:
        return f"<Showing of {len(self._scenes)}: display it in a notebook, or call save()>"


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"{path}: give a name that ends in {', '.join(SUFFIXES)}.")


def show(
    x: Video | Mapping[str, Any] | Dataset | Sequence[Video | Mapping[str, Any]],
    pipeline: Iterable[Transform] | None = None,
    *,
    seed: int = 0,
    size: int = 480,
    max_frames: int = 300,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
) -> Showing:
    """Draw a video, samples or a batch with their annotations, for a notebook or a file.

    It draws boxes, masks, keypoints, face crops, flow, frame differences, sound, spectrograms and
    fields, under the names that the stages and presets give them.

    Normalisation is undone. By default it is taken to be the pipeline's, or whichever usual one
    fits: 0 to 1, -1 to 1, ImageNet's, Kinetics' or CLIP's. Failing those, the levels are stretched.

    Args:
        x: A `Video`, a sample from any point of a pipeline, a batch, or a list of these. Of a
            `Dataset`, up to eight samples are shown.
        pipeline: Stages to run on one sample, which is then drawn after each of them.
        seed: The seed of the pipeline's draws, if the sample has none of its own.
        size: Pictures fit a square of this side, in pixels.
        max_frames: Of a longer video, only so many frames from the beginning are shown. Slice it
            for another part.
        mean: The mean of the normalisation to undo, as one number or three.
        std: The deviation of the normalisation to undo, as one number or three.

    Returns:
        An object that a notebook displays. Its `save(path, overwrite=False)` writes a .png contact
        sheet, an .mp4 film or an .html gallery. Without `overwrite`, that replaces only an earlier
        preview.

    Examples:
        >>> pipeline = [stages.PickTrack(), stages.SampleClip(8), stages.Resize(96, 96)]
        >>> wdsvid.show(dataset[0], pipeline).save("stages.png")
    """
    check_integer("size", size, 16)
    check_integer("max_frames", max_frames)
    stages = steered(flattened(pipeline or ()))
    known: list[Levels] = [(one.mean, one.std) for one in stages if isinstance(one, Normalize)]
    if mean is not None or std is not None:
        known.insert(0, (0 if mean is None else mean, 1 if std is None else std))

    def scene_of(sample: Sample) -> Scene:
        if isinstance(sample.get("video"), Video):
            return lazy_scene(sample, size, max_frames)
        return decoded_scene(sample, size, known)

    samples = _samples_in(x)
    if not samples:
        raise UsageError("there is nothing to show. Give at least one sample.")
    if pipeline is None:
        return Showing([*map(scene_of, samples)])
    if len(samples) > 1:
        raise UsageError("with a pipeline, show takes one sample, such as dataset[0].")
    sample = {SEED: derive_seed(seed), **samples[0]}
    scenes = [scene_of(sample)]
    for number, stage in enumerate(stages, 1):
        sample = stage(dict(sample))
        scenes.append(scene_of(sample))
        scenes[-1].title = f"{number}. {getattr(stage, '__name__', type(stage).__name__)}"
    for scene, before in pairwise(reversed(scenes)):  # A caption is shown where it changes.
        scene.caption = "" if scene.caption == before.caption else scene.caption
    return Showing(scenes)


def _samples_in(x: Any) -> list[Sample]:
    if isinstance(x, Video):
        return [{"video": x}]
    if isinstance(x, Dataset):
        return [x[position] for position in spread(len(x), _SAMPLES_SHOWN)]
    if isinstance(x, Mapping):
        sample = dict(x)
        if isinstance(sample.get("mp4"), bytes):
            rows = islice(Parse.rows([sample]), _SAMPLES_SHOWN)
            return [Parse()(one) or one for one in rows]
        return split(sample) if is_batch(sample) else [sample]
    if isinstance(x, list | tuple):
        return [sample for one in x for sample in _samples_in(one)]
    raise UsageError(
        f"show takes a video, a sample, a batch or a list of them, not {type(x).__name__}. "
        'Give a tensor of frames as {"video": frames}.'
    )


def as_html(x: Video | Sample | Dataset) -> str:
    return _dataset_html(x) if isinstance(x, Dataset) else show(x)._repr_html_()


def _dataset_html(dataset: Dataset) -> str:
    videos = (dataset[position]["video"] for position in spread(len(dataset), _SAMPLES_SHOWN))
    scenes = (lazy_scene({"video": one[:1]}, 256, 1) for one in videos if one.media.has_rgb)
    return pages.summary(overview_of(dataset), [scene.spread(1)[0] for scene in scenes])
