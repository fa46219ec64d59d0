"""Where an array field's numbers come from: a file, or a value in a record."""

import hashlib
import json
import math
import zipfile
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from wdsvid.errors import Error, about
from wdsvid.sources.field_inputs import Values
from wdsvid.sources.origins import MediaBytes, MediaFile
from wdsvid.storage.paths import Stamp, input_bytes, reading
from wdsvid.storage.ranges import Bytes, FileBytes, MemoryBytes, as_file

LARGEST_ARRAY = 1 << 30

_LARGEST_HEADER = 16 << 20
_SAFETENSORS_TYPES = {
    "BOOL": "?",
    "BF16": "<u2",
    **{f"F{8 * n}": f"<f{n}" for n in (2, 4, 8)},
    **{f"{kind.upper()}{8 * n}": f"<{kind}{n}" for kind in "iu" for n in (1, 2, 4, 8)},
}
_PICKLED = (
    "it is a pickle, which could run code and so is never read. Save the array with numpy.save or "
    "safetensors.torch.save_file."
)
# What NumPy, zipfile and json raise for a damaged file.
_DAMAGE = (
    *(ValueError, LookupError, TypeError, OverflowError, SyntaxError, TokenError, EOFError),
    *(RuntimeError, zipfile.BadZipFile, zlib.error),
)


@dataclass(frozen=True)
class ArrayFile:
    """A .npy, .npz or .safetensors file, known by its content. `key` chooses among its arrays."""

    file: MediaFile | MediaBytes
    key: str | None = None

    def read(self) -> Values:
        with about(self), reading(self):
            data = self._data()
            head = data.read(0, min(data.size, 9))
            try:
                if head.startswith(npy.MAGIC_PREFIX):
                    if self.key is not None:
                        raise Error("a .npy file has no keys. Leave out the setting `key`.")
                    return _from_npy(as_file(data))
                # The length that a safetensors file begins with can look like any other mark.
                if head[4:] == b"\0\0\0\0{":
                    return _from_safetensors(data, self.key)
                if head.startswith(b"PK"):
                    return _from_npz(data, self.key)
            except _DAMAGE as error:
                raise Error(f"it is damaged or cut short ({error}). Save it again.") from error
            if head.startswith(b"\x80") or str(self).lower().endswith((".pkl", ".pickle")):
                raise Error(_PICKLED)
            raise Error("it is not a .npy, .npz or .safetensors file. Save the array as one.")

    def stamps(self) -> object:
        return self.file.stamps(), self.key

    def __str__(self) -> str:
        return str(self.file)

    def _data(self) -> Bytes:
        if isinstance(self.file, MediaBytes):
            return MemoryBytes(self.file.data)
        whole = input_bytes(self.file.location)
        return FileBytes(whole.file, *self.file.place) if self.file.place else whole


@dataclass(frozen=True, eq=False)
class InlineArray:
    values: Values

    @classmethod
    def of(cls, value: Any) -> "InlineArray":
        """From an array, a tensor or lists. It is copied: a generator may fill its buffer again."""
        is_bfloat16 = str(getattr(value, "dtype", "")).endswith("bfloat16")
        try:
            if hasattr(value, "detach"):  # A tensor. Packing does not import torch.
                value = value.detach().cpu()
                value = value.view(value.new_empty(0).short().dtype) if is_bfloat16 else value
                value = value.numpy()
            array = np.asarray(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise Error(
                f"it cannot be made an array ({error}). Give numbers, in rows of one length."
            ) from error
        _check(array.dtype if not is_bfloat16 else np.dtype(np.uint16), array.shape)
        return cls(_values(array.view(np.uint16) if is_bfloat16 else array, is_bfloat16, True))

    def read(self) -> Values:
        return self.values

    def stamps(self) -> object:
        array, is_bfloat16 = self.values
        stamp = Stamp(array.nbytes, hashlib.sha256(array.data).hexdigest())
        return stamp, array.dtype.name, array.shape, is_bfloat16

    def __str__(self) -> str:
        return "its array"


def _check(dtype: np.dtype[Any], shape: Collection[int]) -> None:
    if dtype.hasobject:
        raise Error(
            "it holds Python objects, which are never unpickled. Give an array of numbers, such "
            "as array.astype('float32')."
        )
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise Error(f"it holds {dtype}, not real numbers or booleans. Convert it.")
    if math.prod(shape) * dtype.itemsize > LARGEST_ARRAY:
        raise Error(f"it is over the limit of {LARGEST_ARRAY >> 20} MiB for an array. Divide it.")


def _values(array: Any, is_bfloat16: bool = False, copy: bool = False) -> Values:
    return Values(array.astype(array.dtype.newbyteorder("="), "C", copy=copy), is_bfloat16)


def _chosen(names: Collection[str], key: str | None) -> str:
    if key in names or (key is None and len(names) == 1):
        return next(iter(names)) if key is None else key
    if not names:
        raise Error("it holds no array. Save it again.")
    listed = ", ".join(sorted(names)[:20]) + ", ..." * (len(names) > 20)
    problem = "it holds several arrays" if key is None else f"it has no array {key!r}"
    raise Error(f"{problem}. Choose among {listed} with the setting `key`.")


def _from_npy(file: IO[bytes]) -> Values:
    """The header is checked first, or it could ask for any amount of memory."""
    is_first_version = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (
        npy.read_array_header_1_0(file) if is_first_version else npy.read_array_header_2_0(file)
    )
    _check(dtype, shape)
    file.seek(0)
    return _values(npy.read_array(file, allow_pickle=False))


def _from_npz(data: Bytes, key: str | None) -> Values:
    with zipfile.ZipFile(as_file(data)) as archive:
        members = archive.namelist()
        if any(name.endswith(".pkl") for name in members):  # As torch.save writes.
            raise Error(_PICKLED)
        names = {name.removesuffix(".npy") for name in members if name.endswith(".npy")}
        with archive.open(f"{_chosen(names, key)}.npy") as file:
            return _from_npy(file)


def _from_safetensors(data: Bytes, key: str | None) -> Values:
    start = 8 + int.from_bytes(data.read(0, 8), "little")
    if start > min(data.size, _LARGEST_HEADER):
        raise ValueError(f"its header claims {start:,} bytes")
    header = json.loads(data.read(8, start))
    entry = header[_chosen(header.keys() - {"__metadata__"}, key)]
    if entry["dtype"] not in _SAFETENSORS_TYPES:
        raise Error(f"it holds {entry['dtype']}, which cannot be packed. Convert it.")
    dtype, shape = np.dtype(_SAFETENSORS_TYPES[entry["dtype"]]), [*map(int, entry["shape"])]
    _check(dtype, shape)
    first, stop = entry["data_offsets"]
    if min([first, *shape]) < 0 or stop - first != math.prod(shape) * dtype.itemsize:
        raise ValueError("its shape and its size disagree")
    array = np.frombuffer(data.read(start + first, start + stop), dtype).reshape(shape)
    return _values(array, entry["dtype"] == "BF16")
