"""Run the benchmarks, and exit with 1 if a target is missed.

    make benchmark DATA=path/to/data

docs/performance.md describes DATA and the methods.
"""

import argparse
import json
import multiprocessing
import os
import platform
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from tools.measuring import Report

SUITES = (
    "decode",
    "short",
    "hdr",
    "pipelines",
    "profile",
    "workers",
    "waiting",
    "memory",
    "packing",
    "remote",
    "layers",
    "foreign",
    "stream",
    "objects",
    "scale",
    "transcode",
)


def run_suite(name: str, data: Path, work: Path, rounds: int) -> Report:
    warnings.filterwarnings(
        "ignore", "The given (buffer|NumPy array) is not writable|.*centre crop"
    )
    multiprocessing.set_start_method("fork", force=True)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-2:])
    import_module(f"tools.benchmark_{name}").run(data, work, rounds, report := Report())
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--work", type=Path, help="keep the prepared inputs here, for the next run")
    parser.add_argument("--json", type=Path, help="save every measurement here, for tools.chart")
    arguments = parser.parse_args()
    versions = {name: version(name) for name in ("av", "torch", "torchcodec", "decord", "spdl")}
    print(platform.platform(), versions, flush=True)
    sections, missed = {}, 0
    with tempfile.TemporaryDirectory() as scratch:
        work = (arguments.work or Path(scratch)).absolute()
        for name in arguments.only:  # Each in a fresh process, so that none burdens the next.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                report = pool.submit(
                    run_suite, name, arguments.data.absolute(), work, arguments.rounds
                ).result()
            sections, missed = sections | report.sections, missed + report.missed
            if arguments.json:
                arguments.json.write_text(json.dumps({"versions": versions, "sections": sections}))
    print(f"\nTargets missed: {missed}")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
