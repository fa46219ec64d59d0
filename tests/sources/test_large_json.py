import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

import wdsvid
from wdsvid.sources import large_json, text
from wdsvid.sources.large_json import convert_json, whole

WORDS = st.text('a,:[]{}"\\ é两\U0001f600', max_size=3)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=12) | st.dictionaries(WORDS, inner, max_size=12),
    max_leaves=60,
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """Files here are read through a window that holds little more than one number."""
    with mock.patch.object(large_json, "_WINDOW", 40), mock.patch.object(text, "_CHUNK", 7):
        yield tmp_path_factory.mktemp("json") / "v.json"


def outcome(read):
    try:
        return json.dumps(read())
    except wdsvid.Error as error:
        return str(error)


@given(VALUES, st.sampled_from([None, 0, 2]), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_it_reads_what_python_does_without_holding_the_text(path, value, indent, encoding):
    value = {"first": value, "many": list(range(30)), "again": [value]}
    written = json.dumps(value, indent=indent, ensure_ascii=encoding == "utf-8")
    path.write_text(written, encoding, newline="\r\n")
    with mock.patch.object(large_json, "read_json", None):
        assert json.dumps(convert_json(path, whole)) == json.dumps(value)


@given(VALUES, st.data())
def test_a_changed_character_has_the_effect_that_it_has_in_a_small_file(path, value, data):
    written = json.dumps({"a": value, "b": [[n] for n in range(20)], "c": {"a": 1, "b": 2}})
    start = data.draw(st.integers(0, len(written)))
    stop = start + data.draw(st.sampled_from([0, 1, len(written)]))
    path.write_text(
        written[:start] + data.draw(st.text('ab1,:[]{}" ', max_size=1)) + written[stop:]
    )
    assert outcome(lambda: convert_json(path, whole)) == outcome(lambda: text.read_json(path))


def test_a_key_that_is_repeated_far_apart(path):
    between = json.dumps(list(range(100)))
    path.write_text(f'{{"a": 1, "b": {between}, "a": 2}}')
    with pytest.raises(wdsvid.Error, match=r"v\.json: the key 'a' has two values"):
        convert_json(path, whole)
    path.write_text(f'{{"a": 1, "b": {between}, "a": 1}}')
    assert convert_json(path, lambda content: len([*large_json.pairs_of(content, "it")])) == 2


@pytest.mark.parametrize("written", ['["' + "x" * 500 + '"]', "[" + " " * 500 + "]", "1" * 500])
def test_values_longer_than_the_window(path, written):
    path.write_text(written)
    assert convert_json(path, whole) == json.loads(written)
