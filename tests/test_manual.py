"""The manual is the public interface: all that it shows exists, and nothing else is offered."""

import ast
import inspect
import re

import pytest
import torch

import wdsvid
from tests.manual import PAGES, ROOT
from wdsvid.cli import main

TEXT = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
HOMES = wdsvid, wdsvid.stages, wdsvid.stages.functional, wdsvid.presets
CALLABLES = {
    name: value
    for home in HOMES
    for name in home.__all__
    if callable(value := getattr(home, name)) and not name.endswith("Error")
} | {"stream": wdsvid.Dataset.stream}


def section(page, heading):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.search(rf"^#+ `?{heading}\b.*?(?=^#|\Z)", text, re.M | re.S)[0]


@pytest.mark.parametrize("name", CALLABLES)
def test_every_name_and_argument_is_in_the_manual(name):
    kinds = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    parameters = inspect.signature(CALLABLES[name]).parameters.values()
    names = [name, *(one.name for one in parameters if one.kind not in kinds)]
    assert [one for one in names if not re.search(rf"\b{one.replace('_', '[-_]')}\b", TEXT)] == []


def test_the_flags_are_those_of_the_manual():
    commands = [*main.commands.values(), *main.commands["layer"].commands.values()]
    flags = {flag for one in commands for its in one.params for flag in its.opts}
    flags = {flag for flag in flags if flag.startswith("--")} - {"--out"}
    others = {"--help", "--array", "--only", "--rounds"}  # Of click, Slurm and the benchmarks.
    assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", TEXT)) - others == flags


def test_stages_take_the_arguments_that_they_are_shown_with():
    shown = re.findall(r"`([A-Z]\w+)\((.*?)\)`", (ROOT / "docs/stages.md").read_text("utf-8"))
    assert {name for name, _ in shown} >= set(wdsvid.stages.__all__) - {"Stage", "functional"}
    for name, arguments in shown:
        listed = arguments.replace(", ...", "").replace("*, ", "").rstrip(", *")
        call = ast.parse(f"f({listed})").body[0].value
        keywords = {
            one.arg: eval(ast.unparse(one.value), {"torch": torch, "n": 1}) for one in call.keywords
        }
        signature = inspect.signature(CALLABLES[name])
        signature.bind(*call.args, **keywords)
        if "*" in arguments:  # Then it is the signature, with its defaults.
            assert keywords == {one: signature.parameters[one].default for one in keywords}, name


@pytest.mark.parametrize(
    ("page", "heading", "name"),
    [
        ("loader.md", "The loader", "Loader"),
        ("storage.md", "Remote storage", "Dataset"),
        ("stages.md", "SampleClip", "SampleClip"),
        ("stages.md", "Decode", "Decode"),
        ("webdataset.md", "Streams", "stream"),
        ("layers.md", "Cached latents", "compute_layer"),
        *(("presets.md", name, name) for name in wdsvid.presets.__all__),
    ],
)
def test_tables_of_options_have_the_real_defaults(page, heading, name):
    table = re.search(
        r"\| Default \| Meaning \|\n.*?\n(.*?)\n\n", section(page, heading) + "\n\n", re.S
    )[1]
    parameters, compared = inspect.signature(CALLABLES[name]).parameters, 0
    for row in table.splitlines():
        names, defaults = (cell.strip().replace("`", "") for cell in row.split("|")[1:3])
        real = tuple(parameters[one].default for one in names.split(", "))
        if defaults and not defaults.startswith("As ") and " else " not in defaults:
            shown = eval(defaults.replace("\N{MINUS SIGN}", "-") + ",", {"torch": torch})
            assert shown * (len(real) // len(shown)) == real, row
            compared += 1
    assert compared


def test_completion_offers_only_public_names():
    for module in HOMES:
        assert [name for name in dir(module) if name[0] != "_"] == sorted(module.__all__)


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(
            r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text(encoding="utf-8")
        ):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
                assert anchor in [
                    re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings
                ], (page.name, anchor)
