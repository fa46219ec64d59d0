"""Timing contenders in turns, so that a change in the machine's speed hits them all alike."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import psutil
import torch

Samples = dict[str, list[float]]


def take_turns(contenders: dict[str, Callable[[Any], float]], trials: Sequence[Any]) -> Samples:
    """Each contender's figure for each trial. Their order changes from trial to trial."""
    figures: Samples = {name: [] for name in contenders}
    order = np.random.default_rng(0)
    for trial in trials:
        for name in order.permutation(list(contenders)):
            figures[name].append(contenders[name](trial))
    return figures


def cpu_milliseconds(work: Callable[[Any], object]) -> Callable[[Any], float]:
    def timed(trial: Any) -> float:
        started = time.process_time()
        work(trial)
        return 1000 * (time.process_time() - started)

    return timed


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def note_memory(sample: dict) -> dict:
    """A stage that adds its worker's resident memory and open files."""
    process = psutil.Process()
    return {**sample, "megabytes": process.memory_info().rss / 1e6, "files": process.num_fds()}


def psnr(a: torch.Tensor, b: torch.Tensor) -> float:
    error = statistics.fmean(
        float((x.float() - y).square().mean()) for x, y in zip(a, b, strict=True)
    )
    return float(10 * np.log10(255**2 / max(error, 1e-10)))


@dataclass
class Report:
    """Prints figures as they come, and keeps them."""

    sections: dict[str, dict[str, Any]] = field(default_factory=dict)
    missed: int = 0

    def section(
        self, title: str, unit: str, figures: Samples, remarks: dict[str, str] | None = None
    ) -> None:
        self._figures, self._ratios = figures, {}
        self.sections[title] = {"unit": unit, "figures": figures, "ratios": self._ratios}
        print(f"\n{title}: {unit}, median (quartiles)")
        for name, values in figures.items():
            print(
                f"  {name:44}{_spread(values, '.4g')}  {(remarks or {}).get(name, '')}", flush=True
            )

    def ratio(self, top: str, bottom: str, lowest: float = 0, highest: float = math.inf) -> None:
        """Of the last section's figures, trial by trial."""
        ratios = np.divide(self._figures[top], self._figures[bottom])
        self._ratios[f"{top} / {bottom}"] = ratios.tolist()
        print(
            f"  {top} / {bottom} = "
            f"{_spread(ratios, '.2f')}{self._verdict(np.median(ratios), lowest, highest)}",
            flush=True,
        )

    def value(self, name: str, value: float, lowest: float = 0, highest: float = math.inf) -> None:
        self.sections[name] = {"value": value}
        print(f"  {name}: {value:.4g}{self._verdict(value, lowest, highest)}", flush=True)

    def _verdict(self, value: float, lowest: float, highest: float) -> str:
        if (lowest, highest) == (0, math.inf):
            return ""
        holds = bool(lowest <= value <= highest)
        self.missed += not holds
        bounds = [f"at least {lowest}"] * bool(lowest) + [f"at most {highest}"] * (
            highest < math.inf
        )
        return f"; target {' and '.join(bounds)}: {'met' if holds else 'MISSED'}"


def _spread(values: Sequence[float], form: str) -> str:
    low, median, high = np.percentile(values, [25, 50, 75])
    return f"{median:{form}} ({low:{form}} to {high:{form}})"
