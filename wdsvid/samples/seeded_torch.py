"""Giving one thread its own stream of torch's random numbers."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class SeededTorch(TorchDispatchMode):
    """Seeding the global generator would race with a model that draws on another thread."""

    def __init__(self, seed: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._seed = seed
        self._generators: dict[torch.device, torch.Generator] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        given = [*args, *kwargs.values()]
        if torch.Tag.nondeterministic_seeded not in func.tags or any(
            isinstance(one, torch.Generator) for one in given
        ):
            return func(*args, **kwargs)
        places = (one.device for one in given if torch.is_tensor(one))
        device = torch.device(kwargs.get("device") or next(places, "cpu"))
        if device not in self._generators:
            self._generators[device] = torch.Generator(device).manual_seed(self._seed)
        generator, forms = self._generators[device], func.overloadpacket
        if any("generator" in str(getattr(forms, name)._schema) for name in forms.overloads()):
            return forms(*args, **{**kwargs, "generator": generator})
        # A few operations take no generator, and borrow the global one for the moment.
        shared = torch.default_generator
        if device.type == "cuda":
            shared = torch.cuda.default_generators[device.index or 0]
        kept = shared.get_state()
        try:
            shared.set_state(generator.get_state())
            return func(*args, **kwargs)
        finally:
            generator.set_state(shared.get_state())
            shared.set_state(kept)
