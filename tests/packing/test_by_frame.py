from hypothesis import given
from hypothesis import strategies as st

from wdsvid.annotations.by_frame import by_frame, rows_of

FRAMES = st.lists(st.integers(0, 40), max_size=80)


@given(FRAMES, FRAMES.map(sorted))
def test_rows_follow_frames_that_are_dropped_or_repeated(frames, kept):
    rows = [(frame, order) for order, frame in enumerate(frames)]
    assert by_frame(rows) == sorted(rows)
    expected = [(now, order) for now, was in enumerate(kept) for n, order in rows if n == was]
    assert rows_of(by_frame(rows), kept) == expected
