"""What a release offered stays: public_interface.txt only ever gains lines.

After adding a name, an argument or a flag: python -m tests.test_public_interface
"""

import inspect
import re
from dataclasses import fields, is_dataclass
from functools import reduce
from pathlib import Path

import wdsvid
from wdsvid.annotations.tracks import Part, Track, Tracks
from wdsvid.cli import main
from wdsvid.explore.views import View
from wdsvid.packing.summary import Summary
from wdsvid.sources.record import Refusal
from wdsvid.stages.base import Stage

LISTED = Path(__file__).with_name("public_interface.txt")
RETURNED = (Part, Refusal, Summary, Track, Tracks, View)  # Users get these, and do not make them.


def arguments(name, function):
    yield name
    for position, one in enumerate(inspect.signature(function).parameters.values()):
        place = f"{position}: " if one.kind is one.POSITIONAL_OR_KEYWORD else ""
        if one.name != "self":
            yield f"{name}({place}{one.replace(annotation=one.empty)})"


def members(name, kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("wdsvid")]
    names = {member for base in own for member in vars(base)}
    if is_dataclass(kind) and not issubclass(kind, Stage):  # A stage's fields are its arguments.
        names |= {field.name for field in fields(kind)}
    for base in own:
        names.update(re.findall(r"self\.(\w+)(?:: \w+)? = ", inspect.getsource(base)))
    for member in sorted(one for one in names if not one.startswith("_")):
        if inspect.isfunction(value := getattr(kind, member, None)):
            yield from arguments(f"{name}.{member}", value)
        elif not issubclass(kind, Stage) or isinstance(value, property):
            yield f"{name}.{member}"


def interface():
    names = [name for name in wdsvid.__all__ if name not in ("presets", "stages")]
    names += [f"{one}.{n}" for one in ("presets", "stages") for n in getattr(wdsvid, one).__all__]
    for name in names:
        value = reduce(getattr, name.split("."), wdsvid)
        if inspect.isclass(value) and issubclass(value, Exception):
            yield name
            continue
        yield from arguments(name, value)
        yield from members(name, value) if inspect.isclass(value) else ()
    for kind in RETURNED:
        yield from members(f"<{kind.__name__}>", kind)
    for name, command in main.commands.items():
        yield f"wdsvid {name}"
        yield from (f"wdsvid {name} {flag}" for one in command.params for flag in one.opts)


def test_nothing_has_gone_and_nothing_is_public_by_accident():
    listed, found = set(LISTED.read_text().splitlines()), set(interface())
    assert not listed - found, "programs written for a release would break"
    assert not found - listed, "make these private, or list them: they will have to be kept"


def test_completion_offers_only_public_names():
    for module in (wdsvid, wdsvid.stages, wdsvid.presets):
        assert [name for name in dir(module) if name[0] != "_"] == sorted(module.__all__)


if __name__ == "__main__":
    kept = LISTED.read_text().splitlines() if LISTED.exists() else []
    LISTED.write_text("".join(f"{line}\n" for line in dict.fromkeys([*kept, *interface()])))
