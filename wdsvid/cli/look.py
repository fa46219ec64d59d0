"""`wdsvid info`, `preview` and `extract`."""

import json
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import click

import wdsvid
from wdsvid.cli import options
from wdsvid.errors import counted, one_line, printable

_BAR = 24


@click.command()
@click.argument("dataset")
@options.where
@options.layers
@click.option(
    "--clip-frames", default=49, show_default=True, help="Warn of videos shorter than this."
)
@options.as_json
def info(
    dataset: str, where: str | None, layers: tuple[str, ...], clip_frames: int, as_json: bool
) -> None:
    """Summarise a dataset from its indexes, and warn of what will hurt.

    DATASET may be local or remote. It warns of videos shorter than --clip-frames, keyframes over
    100 frames apart, samples without annotations, and patched frames. A video with several rows
    counts once in the frames and the total duration. It also gives a brace pattern of the shards,
    for webdataset.

    Example: wdsvid info shards
    """
    from wdsvid.explore.overview import overview_of

    overview = overview_of(wdsvid.Dataset(dataset, where, layers=layers), clip_frames)
    if as_json:
        click.echo(json.dumps(asdict(overview), indent=1))
        return
    click.echo(overview.headline)
    if not overview.samples:
        return
    for title, counts in overview.distributions.items():
        click.echo(f"\n{title}")
        for name, count in counts.items():
            bar = "#" * max(1, _BAR * count // max(counts.values()))
            click.echo(
                f"  {printable(' '.join(name.replace('×', 'x').split())):>16} {bar} {count:,}"
            )
    if overview.fields:
        click.echo("\nfields")
    for name, kinds in overview.fields.items():
        counts_by_kind = (f"{kind} in {counted(n, 'sample')}" for kind, n in kinds.items())
        click.echo(printable(f"  {name:>16} {', '.join(counts_by_kind)}"))
    if overview.layers:
        click.echo("\nlayers (used only if named, as with --layer)")
    for layer in overview.layers:
        click.echo(f"  {one_line(str(layer))}")
    if overview.pattern:
        click.echo(f"\nshards, as a pattern for webdataset\n  {one_line(overview.pattern)}")
    for warning in overview.warnings:
        click.echo(f"\nWarning. {warning}")


@click.command()
@click.argument("dataset")
@click.option(
    "-o",
    "--out",
    required=True,
    type=click.Path(path_type=Path),
    help="A .png, .mp4 or .html file.",
)
@click.option(
    "--count", default=8, show_default=True, type=click.IntRange(min=1), help="Samples to show."
)
@click.option("--key", "keys", multiple=True, help="Show the sample of this key or source.")
@options.where
@options.layers
@click.option(
    "--preset", type=click.Choice(options.PRESETS), help="Show what this gives the model."
)
@options.settings
@click.option(
    "--seed", default=0, show_default=True, help="Chooses the samples, and the preset's draws."
)
@click.option("--overwrite", is_flag=True, help="Replace a file that is not an earlier preview.")
def preview(
    dataset: str,
    out: Path,
    count: int,
    keys: tuple[str, ...],
    where: str | None,
    layers: tuple[str, ...],
    preset: str | None,
    settings: dict[str, str],
    seed: int,
    overwrite: bool,
) -> None:
    """Draw samples with their annotations, as a contact sheet, a film or a gallery.

    The suffix of --out chooses a PNG contact sheet, an MP4 with overlays, or an HTML gallery that
    needs no other file. It takes --count samples, drawn by --seed, or those of --key. With --preset
    it shows what the model is given.

    Example: wdsvid preview shards -o look.html --preset identity --set is_train_face=True
    """
    from wdsvid.explore.views import check_suffix
    from wdsvid.loading.order.shuffles import permutation

    check_suffix(out)
    if settings and not preset:
        raise wdsvid.UsageError("--set gives a preset's parameters. Add --preset.")
    data = wdsvid.Dataset(dataset, where, layers=layers)
    if unknown := [key for key in keys if key not in data]:
        raise wdsvid.Error(f"{dataset}: no sample has the key or source {unknown[0]!r}. Check it.")
    if keys:
        data = wdsvid.Dataset(dataset, f"key in {[*keys]} or source in {[*keys]}", layers=layers)
    _check_not_empty(data, dataset)
    shown: list[Any]
    if preset:
        loader = wdsvid.Loader(
            data, options.preset_pipeline(preset, settings), seed=seed, prefetch=0
        )
        shown = list(islice(loader, count))
    else:
        shown = [data[int(n)] for n in sorted(permutation(len(data), seed % 2**64)[:count])]
    wdsvid.show(shown).save(out, overwrite=overwrite)
    click.echo(printable(f"Drew {counted(len(shown), 'sample')} in {out}"))


@click.command()
@click.argument("dataset")
@click.option("-o", "--out", required=True, type=click.Path(path_type=Path), help="A new folder.")
@options.where
@options.layers
def extract(dataset: str, out: Path, where: str | None, layers: tuple[str, ...]) -> None:
    """Write samples back out as videos, annotation JSON, masks and fields, which `pack` reads.

    Each sample becomes an MP4 or an image, with its JSON, mask PNGs and a file for each field. A
    video with rows is written once, with a .rows.jsonl.

    Example: wdsvid extract shards -o videos --where "people >= 2"
    """
    from wdsvid.explore import extract

    _check_not_empty(data := wdsvid.Dataset(dataset, where, layers=layers), dataset)
    extract.extract(data, out)
    click.echo(printable(f"Wrote {counted(len(data), 'sample')} to {out}"))


def _check_not_empty(data: "wdsvid.Dataset", name: str) -> None:
    if not len(data):
        raise wdsvid.Error(f"{name}: no sample meets the condition. Loosen it.")
