"""The manual's pages, and the code in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
RELEASED_PAGES = sorted((ROOT / "tests/data/release_1_manual").iterdir())


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    return [code for its, code in found if its == language]


def recipe(text, **names):
    """Run the trainer's recipe that has this text, among these names, and return them all."""
    page = ROOT / "docs/how-to/train-on-many-gpus.md"
    (code,) = [one for one in blocks(page, "python") if text in one]
    exec(code.replace('"shards"', "shards"), names)
    return names
