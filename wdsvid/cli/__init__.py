"""The `wdsvid` command. Each subcommand imports what it needs when it runs, so help is quick."""

import warnings
from typing import Any

import click

from wdsvid import Error, __version__
from wdsvid.cli.bench import bench
from wdsvid.cli.demo import demo
from wdsvid.cli.layer import layer
from wdsvid.cli.look import extract, info, preview
from wdsvid.cli.pack import index, merge, pack
from wdsvid.cli.verify import verify
from wdsvid.errors import one_line


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(one_line(f"Warning. {message}"), err=True)


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except Error as error:
            raise click.ClickException(one_line(str(error))) from error


@click.group(
    cls=_Group,
    commands=[pack, merge, layer, verify, index, info, preview, extract, bench, demo],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="wdsvid")
def main() -> None:
    """Pack annotated videos into WebDataset shards for training.

    Example: wdsvid pack my_videos -o shards
    """
