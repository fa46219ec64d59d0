"""`wdsvid bench`."""

import json
from dataclasses import asdict

import click

import wdsvid
from wdsvid.cli import options


@click.command()
@click.argument("dataset")
@click.option(
    "--preset",
    type=click.Choice(options.PRESETS),
    default="identity",
    show_default=True,
    help="The pipeline to run.",
)
@options.settings
@options.where
@click.option("--workers", type=click.IntRange(min=0), help="Processes.  [default: every core]")
@click.option("--batch-size", default=1, show_default=True, help="Samples in a batch.")
@click.option(
    "--seconds", default=10.0, show_default=True, help="How long to measure, before any trials."
)
@options.as_json
def bench(
    dataset: str,
    preset: str,
    settings: dict[str, str],
    where: str | None,
    workers: int | None,
    batch_size: int,
    seconds: float,
    as_json: bool,
) -> None:
    """Run a preset on a dataset, show where the time goes, and say what would help.

    If much of it is in decoding, this copies up to three videos to a temporary folder, and measures
    there what --transcode, each --codec, repeats and cached latents would gain. That takes as long
    again, and the time to re-encode them.

    Example: wdsvid bench shards --preset recognition --set num_groups=16
    """
    from wdsvid.explore import bench
    from wdsvid.packing.executors import usable_cores

    data, pipeline = wdsvid.Dataset(dataset, where), options.preset_pipeline(preset, settings)
    timing = bench.bench(
        data, pipeline, usable_cores() if workers is None else workers, batch_size, seconds
    )
    if as_json:
        click.echo(json.dumps(asdict(timing), indent=1))
        return
    click.echo(
        f"{timing.samples_per_second:.1f} samples a second with {timing.workers} workers; the "
        f"first batch took {timing.first_batch_seconds:.2f} s, and each sample reads "
        f"{timing.megabytes_per_sample:.2f} MB\n\nMilliseconds a sample"
    )
    for name, milliseconds in timing.milliseconds_per_sample.items():
        click.echo(f"  {name:22}{milliseconds:8.1f}")
    if timing.trials:
        click.echo("\nTrials: how many times as fast a worker is")
    for name, trial in timing.trials.items():
        click.echo(f"  {name:22}{trial.gain:8.1f}")
    click.echo("\n" + "\n".join(timing.advice))
