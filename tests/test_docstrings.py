"""`help()` is enough to make a call: every public name explains itself, and its examples run."""

import doctest
import inspect
import re
import shutil
import typing

import pytest
import torch

import wdsvid
from tests.manual import COMMANDS, HOMES, PUBLIC, ROOT, help_of

FUNCTIONS = [name for name, value in PUBLIC.items() if inspect.isfunction(value)]


def section(name, title):
    found = re.search(rf"^{title}:\n((?:    .*\n|\n)+)", docstring(name) + "\n", re.M)
    return found[1] if found else ""


def docstring(name):
    """Its own, and not one that it inherits."""
    return inspect.cleandoc(PUBLIC[name].__doc__ or "")


def arguments(name):
    value = PUBLIC[name]
    if isinstance(value, property) or name.endswith("Error"):
        return []
    return [one for one in inspect.signature(value).parameters.values() if one.name != "self"]


def explanations(name):
    entries = re.findall(r"^    \**(\w+): (.*(?:\n {8}.*)*)", section(name, "Args"), re.M)
    return {argument: " ".join(text.split()) for argument, text in entries}


def choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return [one for one in typing.get_args(annotation) if isinstance(one, str)]
    return [choice for one in typing.get_args(annotation) for choice in choices(one)]


@pytest.mark.parametrize("name", PUBLIC)
def test_every_name_argument_and_choice_is_explained(name):
    assert docstring(name).partition("\n")[0].endswith("."), "It must begin with a sentence."
    explained = explanations(name)
    assert sorted(explained) == sorted(one.name for one in arguments(name))
    for one in arguments(name):
        text = explained[one.name]
        assert len(text.split()) >= 3 and text.endswith("."), one.name
        assert [its for its in choices(one.annotation) if f'"{its}"' not in text] == [], one.name


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_says_what_it_returns(name):
    has_result = inspect.signature(PUBLIC[name]).return_annotation is not None
    assert bool(section(name, "(?:Returns|Yields)")) == has_result


@pytest.mark.parametrize("name", [name for name in PUBLIC if ">>>" in docstring(name)])
def test_examples_print_what_they_show(name, demo, tmp_path, monkeypatch):
    shutil.copytree(demo[0] / "shards", tmp_path / "shards")
    (tmp_path / "videos").symlink_to(demo[0] / "videos")
    monkeypatch.chdir(tmp_path)
    names = {"torch": torch, "wdsvid": wdsvid, "stages": wdsvid.stages}
    names["dataset"] = wdsvid.Dataset("shards")
    examples, report = doctest.DocTestParser().get_doctest(docstring(name), names, name, "", 0), []
    result = doctest.DocTestRunner(verbose=False).run(examples, out=report.append)
    assert result.attempted and not result.failed, "".join(report)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_of_a_command_is_explained(name):
    options = [one for one in COMMANDS[name].params if one.param_type_name == "option"]
    assert [one.name for one in options if not one.help] == []


def test_the_pages_that_help_names_exist():
    texts = [*map(docstring, PUBLIC), *map(help_of, COMMANDS), *(one.__doc__ for one in HOMES)]
    pages = set(re.findall(r"docs/[\w/-]+\.md", "\n".join(texts)))
    assert pages and [page for page in pages if not (ROOT / page).exists()] == []
