"""`wdsvid layer add`, `list` and `remove`."""

import json
from dataclasses import asdict
from typing import Any

import click

import wdsvid
from wdsvid.cli import options
from wdsvid.errors import one_line


@click.group()
def layer() -> None:
    """Add captions, labels or scores to a packed dataset, without packing it again.

    Example: wdsvid layer add shards scores scores.csv
    """


@layer.command()
@click.argument("dataset")
@click.argument("name")
@click.argument("file")
@click.option(
    "--on",
    type=click.Choice(["source", "key"]),
    default="source",
    show_default=True,
    help="The column that names the samples.",
)
@click.option("--encoding", metavar="NAME", help="That of FILE, if it is not found by itself.")
@click.option("--overwrite", is_flag=True, help="Replace a layer of this name.")
def add(dataset: str, name: str, file: str, **settings: Any) -> None:
    """Make the layer NAME from a CSV, TSV, JSON, JSON Lines or Parquet FILE.

    The columns caption, label and tracks replace those of the samples that a row names, and other
    columns join their metadata. A path or URL as NAME keeps the layer outside the dataset's folder.

    Example: wdsvid layer add shards scores scores.csv
    """
    wdsvid.add_layer(dataset, name, file, **settings)


@layer.command("list")
@click.argument("dataset")
@options.as_json
def list_layers(dataset: str, as_json: bool) -> None:
    """Show a dataset's layers.

    Example: wdsvid layer list shards
    """
    from wdsvid.packing.layers.inspecting import layers_of
    from wdsvid.shards.dataset import subset_of

    layers = list(layers_of(subset_of(wdsvid.Dataset(dataset)).catalog))
    if as_json:
        click.echo(json.dumps([*map(asdict, layers)], indent=1))
        return
    for line in [*map(str, layers)] or [f"{dataset} has no layers."]:
        click.echo(one_line(line))


@layer.command()
@click.argument("dataset")
@click.argument("name")
def remove(dataset: str, name: str) -> None:
    """Delete the layer NAME, and nothing else.

    Example: wdsvid layer remove shards scores
    """
    from wdsvid.packing.layers.folder import remove_layer

    remove_layer(dataset, name)
    click.echo(one_line(f"Removed the layer {name}"))
