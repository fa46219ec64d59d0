"""Randomness that travels in the sample."""

import hashlib
import os
import secrets
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np
import torch

from wdsvid.samples.state import change_state, state_of

SEED = "__seed__"


def derive_seed(*parts: object) -> int:
    """Hash numbers and text into 63 bits, so that a seed fits an int64 tensor."""
    text = "\0".join(map(str, parts)).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.sha256(text).digest()[:8], "little") >> 1


def fresh_seed() -> int:
    return secrets.randbits(63)  # Unlike global generators, this differs between forked workers.


def next_seed(key: str) -> int:
    """Another at each call. It follows torch's seed, but takes nothing from the model's stream."""
    seed = torch.initial_seed()  # A DataLoader draws a new one for each worker that it starts.
    return derive_seed(seed, next(_calls(seed, os.getpid())), key)


@lru_cache(maxsize=1024)
def _calls(seed: int, process: int) -> "count[int]":
    return count()


def rng(sample: dict[str, Any], name: str) -> np.random.Generator:
    """Make a random generator for a stage, which follows the loader's seed and survives a resume.

    The call is noted in the sample, so a second call with the same name draws differently, while
    calls with other names change nothing. Adding a stage thus leaves the draws of the others alone.

    Args:
        sample: The sample that the stage was given. If it has no `__seed__`, it gets a fresh one.
        name: A name for this draw, such as that of the stage.

    Returns:
        A NumPy generator that depends only on the sample's `__seed__`, on `name`, and on how often
        that name was used before.

    Examples:
        >>> def add_timestep(sample):
        ...     sample["timestep"] = int(wdsvid.rng(sample, "timestep").integers(1000))
        ...     return sample
        >>> add_timestep({"__seed__": 7})["timestep"] == add_timestep({"__seed__": 7})["timestep"]
        True
    """
    if SEED not in sample:
        sample[SEED] = fresh_seed()
    seeds = sample[SEED] if isinstance(sample[SEED], list) else [sample[SEED]]
    draws = state_of(sample).draws
    earlier = draws.count(name)
    change_state(sample, draws=(*draws, name))
    return np.random.Generator(np.random.PCG64(derive_seed(*map(int, seeds), name, earlier)))
