"""Dividing work among separate tasks, as in `--task 3/8`."""

import re

from wdsvid.errors import UsageError


def parse_task(task: str | None) -> tuple[int, int] | None:
    if task is None:
        return None
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", str(task))
    if not match or int(match[1]) >= int(match[2]):
        raise UsageError(f"the task is {task!r}; give I/N with I from 0 to N - 1, such as 0/8.")
    return int(match[1]), int(match[2])


def task_share(numbers: range, task: int, tasks: int) -> range:
    """The shares differ in length by at most one."""
    start, stop = (-(-n * len(numbers) // tasks) for n in (task, task + 1))
    return numbers[start:stop]
