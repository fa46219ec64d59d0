"""Options that several commands share."""

import ast
from collections.abc import Mapping
from typing import Any

import click

import wdsvid

PRESETS = ("identity", "recognition", "frame_pairs", "audio_visual", "segmentation")


def name_value_pairs(
    _: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> dict[str, str]:
    if any("=" not in value for value in values):
        raise click.BadParameter(f"write {option.metavar}.")
    return dict(value.split("=", 1) for value in values)


class Sectioned(click.Command):
    """A command whose help lists its options under headings.

    `headings` maps a flag to the heading that stands above it, and so above those that follow.
    """

    def __init__(self, *arguments: Any, headings: Mapping[str, str], **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self._headings = {**headings, "--help": "Help"}

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        heading = "Options"
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                flags = (flag for flag in option.opts if flag in self._headings)
                heading = next(map(self._headings.__getitem__, flags), heading)
                sections.setdefault(heading, []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


workers = click.option(
    "--workers",
    type=click.IntRange(min=1),
    metavar="N",
    help="Processes. The result is the same for any number.  [default: every core, within a "
    "container's quota]",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
where = click.option(
    "--where", metavar="CONDITION", help='Only such samples, as in "frames >= 49".'
)
layers = click.option(
    "--layer", "layers", metavar="NAME", multiple=True, help="Use this layer, by name or path."
)
settings = click.option(
    "--set",
    "settings",
    metavar="NAME=VALUE",
    multiple=True,
    callback=name_value_pairs,
    help="A parameter of the preset, such as is_train_face=True.",
)


def preset_pipeline(name: str, given: dict[str, str]) -> list[Any]:
    import inspect

    import torch

    preset = getattr(wdsvid.presets, name)
    known = inspect.signature(preset).parameters
    if unknown := [one for one in given if one not in known]:
        raise wdsvid.UsageError(
            f"{name} has no parameter {unknown[0]!r}. Choose among {', '.join(known)}."
        )
    values = {one: _value(text) for one, text in given.items()}
    if "dtype" in values:
        values["dtype"] = getattr(torch, given["dtype"].removeprefix("torch."), None)
    try:
        return list(preset(**values))
    except TypeError as error:
        raise wdsvid.UsageError(
            f"{name} cannot use {given} ({error}). Check the values."
        ) from error


def _value(text: str) -> Any:
    try:
        return ast.literal_eval(text.title() if text in ("true", "false", "none") else text)
    except (ValueError, SyntaxError):
        return text.split(",") if "," in text and " " not in text else text
