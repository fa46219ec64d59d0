"""Randomness that travels in the sample."""

import hashlib
import secrets
from typing import Any

import numpy as np

SEED = "__seed__"
DRAWS = "__draws__"  # The names drawn so far, one a line.


def derive_seed(*parts: object) -> int:
    """Hash numbers and text into 63 bits, so that a seed fits an int64 tensor."""
    text = "\0".join(map(str, parts)).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.sha256(text).digest()[:8], "little") >> 1


def fresh_seed() -> int:
    return secrets.randbits(63)  # Unlike global generators, this differs between forked workers.


def rng(sample: dict[str, Any], name: str) -> np.random.Generator:
    """Return a generator that depends only on the sample's `__seed__` and on `name`.

    The call is noted in the sample, so a second call with the same name draws differently, while
    calls with other names change nothing. A sample with no seed is given a fresh one.
    """
    if SEED not in sample:
        sample[SEED] = fresh_seed()
    is_batch = isinstance(sample[SEED], list)
    seeds = sample[SEED] if is_batch else [sample[SEED]]
    draws: Any = sample.get(DRAWS) or ([""] * len(seeds) if is_batch else "")
    line = repr(name)
    earlier = (draws[0] if is_batch else draws).splitlines().count(line)
    sample[DRAWS] = [f"{one}{line}\n" for one in draws] if is_batch else f"{draws}{line}\n"
    return np.random.Generator(np.random.PCG64(derive_seed(*map(int, seeds), name, earlier)))
