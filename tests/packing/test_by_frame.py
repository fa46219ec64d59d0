import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from wdsvid.annotations.by_frame import ByFrame
from wdsvid.storage.spool import Spool

FRAMES = st.lists(st.integers(0, 200) | st.sampled_from([63, 64, 127, 128]), max_size=80)


@given(FRAMES, FRAMES.map(sorted))
def test_rows_follow_frames_that_are_dropped_or_repeated(frames, kept):
    rows = [(frame, order) for order, frame in enumerate(frames)]
    table = ByFrame(Spool(), rows)
    assert list(table) == sorted(rows)
    expected = [(now, order) for now, was in enumerate(kept) for n, order in rows if n == was]
    assert list(table.renumbered(np.array(kept, np.int64))) == expected
