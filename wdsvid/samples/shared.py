"""Numbers that a script sets, and its DataLoader's workers see, however and whenever they began."""

from typing import Any

import torch
from numpy.typing import NDArray


class SharedNumbers:
    """Forked and spawned processes share them. An ordinary pickle or deep copy has its own."""

    def __init__(self, *shape: int) -> None:
        self._tensor = torch.zeros(shape, dtype=torch.int64, device="cpu")
        self._share()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._share()

    def _share(self) -> None:
        self._tensor.share_memory_()  # type: ignore[no-untyped-call]

    @property
    def values(self) -> NDArray[Any]:
        return self._tensor.numpy()
