"""The manual's pages, the code in them, and the public names and commands that they describe."""

import inspect
import re
from pathlib import Path

import click

import wdsvid
from wdsvid.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
RELEASED_PAGES = sorted((ROOT / "tests/data/release_1_manual").iterdir())
HOMES = wdsvid, wdsvid.stages, wdsvid.stages.functional, wdsvid.presets
NAMES = {
    f"{home.__name__}.{name}": value
    for home in HOMES
    for name in home.__all__
    if not inspect.ismodule(value := getattr(home, name))
}


def _members(name, owner):
    """The methods and properties of a class, but for those that all stages or lists have."""
    inherited = {"condition", *(one for base in owner.__bases__ for one in dir(base))}
    for member in vars(owner).keys() - inherited:
        value = getattr(owner, member)
        if member[0] != "_" and (inspect.isroutine(value) or isinstance(value, property)):
            yield f"{name}.{member}", value


def _commands(name, command):
    yield name, command
    for its_name, its in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {its_name}", its)


PUBLIC = NAMES | dict(
    sorted(one for item in NAMES.items() if inspect.isclass(item[1]) for one in _members(*item))
)
del PUBLIC["wdsvid.Video.of"]  # It is for wdsvid's own use.
COMMANDS = dict(_commands("wdsvid", main))


def help_of(name):
    return COMMANDS[name].get_help(click.Context(COMMANDS[name], info_name=name))


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    return [code for its, code in found if its == language]


def recipe(text, **names):
    """Run the trainer's recipe that has this text, among these names, and return them all."""
    page = ROOT / "docs/how-to/train-on-many-gpus.md"
    (code,) = [one for one in blocks(page, "python") if text in one]
    exec(code.replace('"shards"', "shards"), names)
    return names
