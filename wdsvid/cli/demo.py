"""`wdsvid demo`."""

import tempfile
import time
from pathlib import Path

import click

import wdsvid


@click.command()
@click.option(
    "-o",
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="New folder for the videos, shards and preview.  [default: a temporary one]",
)
def demo(out: Path | None) -> None:
    """Generate a small annotated dataset, pack it and stream it.

    Example: wdsvid demo -o demo
    """
    from wdsvid.explore.synthetic import write_dataset

    out = out or Path(tempfile.mkdtemp(prefix="wdsvid-demo-"))
    if out.exists() and any(out.iterdir()):
        raise wdsvid.Error(f"{out}: the folder is not empty. Choose a new one.")
    click.echo(
        f"Generating videos of two people, with masks, captions and sound, in {out / 'videos'}"
    )
    write_dataset(out / "videos")
    wdsvid.pack(out / "videos", out / "shards")

    stages = wdsvid.stages
    pipeline = [
        stages.PickTrack(),
        stages.SampleClip(16, stride=3),
        stages.PickReferences(count=(1, 3)),
        stages.CropFaces(160),
        stages.Resize(height=160, width=160, crop="subject"),
        stages.Decode(),
    ]
    loader = wdsvid.Loader(out / "shards", pipeline, batch_size=2)
    started = time.perf_counter()
    batches = [batch for _ in range(10) for batch in loader]
    seconds = time.perf_counter() - started

    click.echo("Each batch holds:")
    for name, value in batches[0].items():
        if hasattr(value, "shape"):
            click.echo(f"  {name:18} {tuple(value.shape)} {value.dtype}")
    clips = sum(len(batch["__key__"]) for batch in batches)
    click.echo(f"Streamed {clips} clips in one process, at {clips / seconds:.0f} clips per second")
    wdsvid.show(batches[: len(loader)]).save(out / "preview.png")
    click.echo(f"Preview: {out / 'preview.png'}")
