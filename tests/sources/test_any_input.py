"""Whatever a parser is given, it gives a result or a `wdsvid.Error`, and soon."""

import json
from contextlib import suppress
from datetime import timedelta
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wdsvid
from tests.sources.building import write
from wdsvid.redaction import redacted
from wdsvid.shards.conditions import Condition
from wdsvid.sources.finding import find_inputs
from wdsvid.sources.parsing.columns import ROLES
from wdsvid.sources.parsing.text import TextReader
from wdsvid.sources.parsing.values import as_seconds, as_span
from wdsvid.sources.record import Options

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("ignore:invalid")]

# Far above the milliseconds that they take, and far below a pattern that backtracks.
quickly = settings(max_examples=150, deadline=timedelta(seconds=20), derandomize=True)

ODD = [
    "a.mp4",
    "a",
    "#",
    '"',
    "'",
    "[",
    "]",
    "(",
    "{",
    "\\",
    "\0",
    "\n",
    "\r",
    " ",
    ",",
    ";",
    "\t",
    "é",
    "²",
    "٣",
]
NUMBERS = [
    "0",
    "1",
    "7",
    "-1",
    "2.5",
    "3,0",
    "1e999",
    "nan",
    "9" * 5000,
    "0:01",
    "[[0, 1]]",
    "[1, 'a']",
]


def texts(words):
    piece = st.tuples(st.sampled_from(words), st.sampled_from([1, 1, 1, 1, 1, 300]))
    return st.lists(piece, max_size=12).map(lambda pieces: "".join(a * n for a, n in pieces))


CELLS = texts(ODD + NUMBERS) | st.sampled_from(NUMBERS)
VALUES = st.recursive(
    CELLS | st.none() | st.booleans() | st.floats() | st.integers(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["id", "part", "boxes", "masks", "path", "bytes"]), inner)
    ),
    max_leaves=5,
)
COLUMNS = st.sampled_from(list(ROLES))


def read_all(name, text, **options):
    write({"a.mp4": None, name: text})
    with suppress(wdsvid.Error):
        found = find_inputs(name, Options(**options))
        for record in found.records:
            assert record.span is None or 0 <= record.span.start < record.span.end
            with suppress(wdsvid.Error):
                assert isinstance(record.read_details(TextReader()).caption, str)
        assert all(name in one.cause for one in found.refusals)


@quickly
@given(
    st.lists(st.lists(CELLS, max_size=4), max_size=4),
    st.sampled_from([None, "range", "count", "offset", "label-range"]),
)
def test_lists(lines, form):
    read_all("l.lst", "\n".join(" ".join(["a.mp4", *line]) for line in lines), list_form=form)


@quickly
@given(st.lists(st.tuples(COLUMNS, CELLS), max_size=4), st.sampled_from(",;\t"))
def test_delimited_manifests(columns, gap):
    rows = zip(("file", "a.mp4"), *columns, strict=True)
    read_all("m.csv", "\n".join(map(gap.join, rows)))


@quickly
@given(st.lists(st.dictionaries(COLUMNS, VALUES, max_size=3), max_size=3))
def test_json_manifests(rows):
    read_all("m.jsonl", "\n".join(json.dumps({"path": "a.mp4"} | row) for row in [{}, *rows]))


@quickly
@given(VALUES, VALUES, st.booleans())
def test_times(start, end, in_frames):
    with suppress(wdsvid.Error):
        span = as_span(start, end, in_frames)
        assert span is None or 0 <= span.start < span.end


@given(st.timedeltas(timedelta(0), timedelta(days=3)))
def test_times_as_python_prints_them(time):
    assert as_seconds(str(time), "it") == Fraction(time // timedelta(microseconds=1), 10**6)


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    video = write({tmp_path_factory.mktemp("any") / "a.mp4": None})
    labels = [None, 0, "cat", [1, 2]]
    records = [{"video": video, "source": str(one), "label": one, "n": one} for one in labels]
    wdsvid.pack(records, video.parent / "out", workers=1, quiet=True)
    return video.parent / "out"


TERMS = st.recursive(
    st.sampled_from(
        [
            "frames",
            "label",
            "source",
            "meta.n",
            "'cat'",
            "[0, 'a']",
            "0",
            "-1",
            "1e999",
            "9" * 400,
            "people_with('a')",
        ]
    ),
    lambda inner: st.tuples(
        inner,
        st.sampled_from(["==", "!=", "<", "in", "not in", "and", "/", "%", "or not", "* -"]),
        inner,
    ).map(lambda parts: f"({' '.join(parts)})"),
    max_leaves=4,
)


@settings(quickly, max_examples=500)
@given(TERMS | texts([*ODD, "not ", "-", "1+", "frames"]))
def test_conditions(shards, text):
    with suppress(wdsvid.UsageError):
        Condition(text)
        assert len(wdsvid.Dataset(shards, text)) <= 4


def test_a_bare_label_is_true_of_the_labelled(shards):
    assert [one["label"] for one in wdsvid.Dataset(shards, "label")] == [0, "cat", [1, 2]]


@pytest.mark.parametrize("text", ["frames > " + "9" * 400, "frames" + " + 1" * 200])
def test_conditions_over_a_limit(shards, text):
    with pytest.raises(wdsvid.UsageError, match="over the limit"):
        wdsvid.Dataset(shards, text)


@settings(quickly, max_examples=300)
@given(
    st.sampled_from(["", "BM", "GIF89a", "MZ", "%PDF"]),
    st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\r\ufeff")),
)
def test_utf_8_is_never_taken_for_another_encoding(start, text):
    assert TextReader().decode((start + text).encode(), "") == start + text


@quickly
@given(texts(["http://", "h", "/", "?", "@", ":", "&", "=", ".", "sig", " "]))
def test_redaction_only_takes_away(text):
    assert len(redacted(text)) <= len(text)
