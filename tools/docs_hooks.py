"""Hooks for MkDocs. The pages are written to be read in the repository, and these adapt them."""

import logging
import posixpath
import re
from pathlib import Path

import click
from mkdocs.structure.files import File

from wdsvid.cli import main

ROOT = Path(__file__).parents[1]

# The site's pages that lie outside docs/, by their paths in the repository.
BORROWED = {"README.md": "overview.md", "CHANGELOG.md": "changelog.md"} | {
    f"examples/{path.name}": f"examples/{'index' if path.stem == 'README' else path.stem}.md"
    for path in sorted(ROOT.glob("examples/*"))
    if path.suffix in (".md", ".py")
}

_log = logging.getLogger("mkdocs.hooks")  # Its warnings fail a strict build.
_CODE_OR_LINK = re.compile(r"^```.*?^```|\[([^\[\]]*)\]\(([^)#:\s]+)(#[^)]*)?\)", re.M | re.S)


def on_files(files, config):
    for origin, page in BORROWED.items():
        text = (ROOT / origin).read_text(encoding="utf-8")
        if origin.endswith(".py"):
            text = f"# `{origin}`\n\n```python\n{text}```\n"
        files.append(File.generated(config, page, content=text))
    return files


def on_page_markdown(markdown, page, config, files):
    """Fill in the reference, and point each link at the site's copy of its target.

    A comment that holds lines of `::: wdsvid.NAME` becomes those names' docstrings, and one that
    holds `wdsvid COMMAND --help` becomes what that prints. Neither shows in the repository.
    """
    here = page.file.src_uri
    origin = next((its for its, one in BORROWED.items() if one == here), f"docs/{here}")
    markdown = re.sub(r"^<!--\s+(::: .*?)\s+-->$", _directives, markdown, flags=re.M | re.S)
    markdown = re.sub(r"^<!-- (wdsvid.*) --help -->$", _help, markdown, flags=re.M)
    entries = {name.rpartition(".")[2]: name for name in re.findall(r"^::: (.*)", markdown, re.M)}

    def relinked(found):
        text, target, anchor = found.groups("")
        if not target:
            return found[0]
        path = posixpath.normpath(posixpath.join(posixpath.dirname(origin), target))
        if not (ROOT / path).exists():
            _log.warning("%s links to %s, which does not exist.", origin, target)
        if path.startswith("wdsvid/") and text.strip("`") in entries:
            return f"[{text}][{entries[text.strip('`')]}]"
        copy = path.removeprefix("docs/") if path.startswith("docs/") else None
        copy = BORROWED.get(path) or BORROWED.get(f"{path}/README.md") or copy
        if not (copy and files.get_file_from_path(copy)):
            return text  # Such as a notebook, which only the repository has.
        return f"[{text}]({posixpath.relpath(copy, posixpath.dirname(here) or '.')}{anchor})"

    return _CODE_OR_LINK.sub(relinked, markdown)


def _directives(found):
    return found[1].replace("\n::: ", "\n\n::: ")


def _help(found):
    context = click.Context(main, info_name="wdsvid", terminal_width=80, **main.context_settings)
    for name in found[1].split()[1:]:
        context = click.Context(context.command.commands[name], context, name)
    return f"```text\n{context.get_help()}\n```"
