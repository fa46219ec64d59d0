"""A progress bar, which is quiet when there is no terminal, and safe messages."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from wdsvid.errors import one_line
from wdsvid.sources.record import Refusal


@contextmanager
def progress_bar(title: str, total: int, quiet: bool) -> Iterator[Callable[[int], None]]:
    """Give a function that advances it."""
    console = Console(stderr=True)
    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        auto_refresh=False,  # Its thread would be alive when a worker forks.
        transient=True,
        disable=quiet or not console.is_terminal,
    ) as progress:
        task = progress.add_task(title, total=total)
        yield lambda steps: progress.update(task, advance=steps, refresh=True)


def announce(refusal: Refusal) -> None:
    print(f"Refused {one_line(refusal.cause)}", file=sys.stderr)
