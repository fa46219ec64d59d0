"""The manual is the public interface: all that it shows exists, and its reference lacks nothing."""

import ast
import inspect
import re
import subprocess
import sys
from functools import reduce

import pytest

import wdsvid
from tests.manual import COMMANDS, HOMES, NAMES, PAGES, PUBLIC, ROOT

TEXTS = {page: page.read_text(encoding="utf-8") for page in PAGES}
TEXT = "\n".join(TEXTS.values())
REFERENCE = ROOT / "docs/reference"
FLAG = r"(?<![\w-])--[a-z][a-z_-]+"
CALLABLES = {name.rpartition(".")[2]: value for name, value in NAMES.items()} | {
    name: vars(wdsvid.Dataset)[name] for name in ("split", "stream", "without")
}


def without_blocks(text):
    return re.sub(r"^```.*?^```", "", text, flags=re.M | re.S)


def anchors(page):
    """Those that GitHub gives the headings."""
    headings = re.findall(r"^#+ (.*)", without_blocks(page.read_text(encoding="utf-8")), re.M)
    return [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]


def test_the_reference_lists_every_name_and_links_to_its_source():
    text = "\n".join(its for page, its in TEXTS.items() if page.parent == REFERENCE)
    assert sorted(re.findall(r"^::: (.*)", text, re.M)) == sorted(NAMES)
    rows = re.findall(r"^\| \[`(\w+)`\]\((.*?\.py)\) \|", text, re.M)
    assert {name: str((REFERENCE / path).resolve()) for name, path in rows} == {
        name.rpartition(".")[2]: inspect.getsourcefile(inspect.unwrap(value))
        for name, value in NAMES.items()
    }


def test_the_reference_lists_every_command():
    shown = re.findall(r"^<!-- (.*) --help -->", TEXTS[REFERENCE / "commands.md"], re.M)
    real = [name for name, command in COMMANDS.items() if not hasattr(command, "commands")]
    assert sorted(shown) == sorted(real)


def test_the_names_that_are_shown_exist():
    texts = TEXT, *(one.__doc__ or "" for one in PUBLIC.values())
    found = re.findall(r"[`(]((?:wdsvid|stages|presets|functional)(?:\.\w+)+)", "\n".join(texts))
    homes = {home.__name__.rpartition(".")[2]: home for home in HOMES}
    names = {one for one in found if not one.endswith((".md", ".py", ".json"))}
    assert len(names) > 20
    for first, *rest in (name.split(".") for name in names):
        reduce(getattr, rest, homes[first])


def test_the_flags_that_are_shown_exist():
    flags = {flag for one in COMMANDS.values() for its in one.params for flag in its.opts}
    for script in (*ROOT.glob("tools/*.py"), *ROOT.glob("examples/*.py")):
        flags |= set(re.findall(FLAG, script.read_text(encoding="utf-8")))
    others = {"--help", "--array", "--nproc-per-node"}  # Of click, Slurm and torchrun.
    assert set(re.findall(FLAG, TEXT)) - others - flags == set()


def test_calls_in_the_text_fit_the_signatures():
    texts = without_blocks(TEXT), *(one.__doc__ or "" for one in PUBLIC.values())
    shown = re.findall(r"`(?:\w+\.)*(\w+)\(([^`]+)\)`", "\n".join(texts))
    calls = [(name, arguments) for name, arguments in shown if name in CALLABLES]
    assert len(calls) > 20
    for name, arguments in calls:
        listed = re.sub(r", (…|\.\.\.)$", "", arguments).replace("…", "...")
        call = ast.parse(f"f({listed})").body[0].value
        signature = inspect.signature(CALLABLES[name])
        owner = [None] * ("self" in signature.parameters)
        try:
            signature.bind_partial(*owner, *call.args, **{one.arg: None for one in call.keywords})
        except TypeError as error:
            pytest.fail(f"{name}({arguments}): {error}")


def test_completion_offers_only_public_names():
    for module in HOMES:
        assert [name for name in dir(module) if name[0] != "_"] == sorted(module.__all__)


def test_links_lead_somewhere():
    broken = []
    for page, text in TEXTS.items():
        for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", without_blocks(text)):
            path = page.parent / target if target else page
            if not path.exists() or (anchor and anchor not in anchors(path)):
                broken.append(f"{page.relative_to(ROOT)}: {target}#{anchor}")
    assert broken == []


@pytest.mark.slow
def test_the_built_site_is_whole_and_needs_no_other_host(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    built = {page: page.read_text(encoding="utf-8") for page in tmp_path.rglob("*.html")}
    for page, html in built.items():
        assert not re.findall(r'<(?:script|link|img)\b[^>]*="(?:https?:)?//.*', html), page

    def ids(page):
        return set(re.findall(r' id="(.*?)"', built[page]))

    for page in (ROOT / "docs").rglob("*.md"):
        copy = tmp_path / page.relative_to(ROOT / "docs").with_suffix(".html")
        assert set(anchors(page)) - ids(copy) == set(), page
    reference = [*(tmp_path / "reference").iterdir()]
    assert PUBLIC.keys() - set().union(*map(ids, reference)) == set()
    assert "--short-side" in built[tmp_path / "reference/commands.html"]
