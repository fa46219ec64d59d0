"""What `--field NAME=WHERE,setting=value` says."""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from wdsvid.errors import Error, UsageError, about
from wdsvid.sources.field_inputs import FieldInput
from wdsvid.sources.names import FIELD_SUFFIXES
from wdsvid.sources.parsing.fields import SETTINGS, as_flag, check_names, checked_settings, field_of
from wdsvid.storage.paths import path_of

_KNOWN = [*dict.fromkeys(name for names in SETTINGS.values() for name in names), "optional"]
_DOTTED = re.compile(r"\.[^./\\][^/\\]*")
_JOINED = re.compile(r"[_-][^/\\]*")


class FieldOption(NamedTuple):
    name: str
    where: str
    settings: dict[str, Any]
    is_optional: bool = False
    is_ending: bool = False

    def input_of(self, value: Any, folder: str = ".") -> FieldInput:
        return field_of(self.name, value, self.settings, path_of(folder))

    def ends(self, name: str) -> bool:
        """Whether a file or folder has the ending. One such as `.depth` leaves the suffix open."""
        name, ending = name.lower(), self.where.lower()
        if name.endswith(FIELD_SUFFIXES) and not ending.endswith(FIELD_SUFFIXES):
            name = name.rpartition(".")[0]
        return self.is_ending and name.endswith(ending)


def field_options(given: Any) -> tuple[FieldOption, ...]:
    """From the `fields` of `pack`. A path object is a folder, even if it has a comma."""
    if not isinstance(given := given or {}, Mapping):
        raise UsageError('fields is not a dict. Give one such as {"depth": ".depth.mkv"}.')
    try:
        check_names(given)
        return tuple(_option(name, value) for name, value in given.items())
    except Error as error:
        raise UsageError(str(error)) from None


def _option(name: str, value: Any) -> FieldOption:
    if isinstance(value, os.PathLike):
        return FieldOption(name, os.fspath(value), {})
    with about(f"field {name}"):
        where, *pieces = value.split(",") if isinstance(value, str) else [""]
        if not where.strip():
            raise Error("give a folder, an ending such as .depth.mkv, or a column, as text.")
        pairs = (piece.partition("=") for piece in pieces)
        settings = {key.strip(): text.strip() if sign else True for key, sign, text in pairs}
        if unknown := [key for key in settings if key not in _KNOWN]:
            raise Error(f"there is no setting {unknown[0]!r}. Use {', '.join(_KNOWN)}.")
        if len(settings) < len(pieces):
            raise Error("a setting is given twice. Give it once.")
        is_optional = as_flag(settings.pop("optional", False), "optional")
        checked_settings(settings)
    is_ending = _DOTTED.fullmatch(where) or (
        _JOINED.fullmatch(where) and where.lower().endswith(FIELD_SUFFIXES)
    )
    return FieldOption(name, where, settings, is_optional, bool(is_ending))
