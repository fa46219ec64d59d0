import numpy as np
import pytest

from tests.explore.test_show import painted
from tests.helpers import run
from tests.stages.test_objects import POINTS, box_of, pack_objects
from wdsvid.explore.decoded_scenes import decoded_scene
from wdsvid.explore.lazy_scenes import lazy_scene
from wdsvid.explore.overlays import Mark, annotated
from wdsvid.stages import Decode, PickObjects, Resize


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return pack_objects(tmp_path_factory.mktemp("objects"))


@pytest.mark.parametrize("decoded", [False, True])
def test_all_objects_and_keypoints_are_drawn(dataset, decoded):
    def drawn(name, frame):
        sample = run(dataset[name], [PickObjects(3), Resize(192, 320), *[Decode()] * decoded])
        scene = decoded_scene(sample, 320, []) if decoded else lazy_scene(sample, 320, 99)
        assert not any("MISMATCH" in fact for fact in scene.facts)
        return np.asarray(next(scene.draw([frame])))

    corners = {tuple(painted(drawn("three", 8), number)[[0, 3]]) for number in (0, 1)}
    assert corners == {(4 * box_of(n, 8)[0], 4 * box_of(n, 8)[3]) for n in (3, 5)}
    picture = drawn("pose", 1)
    for x, y, _ in 4 * POINTS[:3].astype(int):
        assert painted(picture[y : y + 1, x : x + 1], 0) is not None
    assert painted(picture[:3, :3], 0) is None


def test_a_large_mask_is_an_outline_and_a_small_one_is_tinted():
    blue, (large, small) = np.full((100, 100, 3), (0, 0, 200), np.uint8), np.zeros((2, 100, 100))
    large[10:60, 10:60] = small[80:90, 80:90] = 1
    picture = np.asarray(annotated(blue, [Mark(0, "", None, large), Mark(1, "", None, small)]))
    is_changed = (picture != blue).any(axis=-1)
    assert is_changed[10:12, 10:60].all()
    assert not is_changed[12:58, 12:58].any()
    assert is_changed[80:90, 80:90].all()
