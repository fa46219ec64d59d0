"""`wdsvid verify`."""

import json
from dataclasses import asdict

import click

from wdsvid.cli import options
from wdsvid.errors import counted, one_line


@click.command()
@click.argument("dataset")
@click.option("--deep", is_flag=True, help="Also decode every frame, sound, mask and field.")
@options.layers
@options.workers
@options.as_json
def verify(
    dataset: str, deep: bool, layers: tuple[str, ...], workers: int | None, as_json: bool
) -> None:
    """Check the manifest, indexes, checksums and layers. Exit with status 1 if anything is damaged.

    It reads every byte, those of fields too, and names each damaged shard and key, and keys that
    come twice. It checks every layer in the dataset's folder, and those that --layer names.

    Example: wdsvid verify shards --deep
    """
    from wdsvid.packing import executors, verify

    verdict = verify.verify(dataset, deep, workers or executors.usable_cores(), layers)
    if as_json:
        click.echo(json.dumps({"ok": not verdict.problems, **asdict(verdict)}, indent=1))
    else:
        for problem in verdict.problems:
            click.echo(one_line(problem.cause))
        found = counted(len(verdict.problems), "problem")
        click.echo(
            f"{found} in {counted(verdict.samples, 'sample')} and "
            f"{counted(verdict.shards, 'shard')}"
            + f", with {counted(verdict.layers, 'layer')}"
            * bool(verdict.layers)
        )
    raise SystemExit(int(bool(verdict.problems)))
