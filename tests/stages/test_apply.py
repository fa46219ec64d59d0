"""`Apply` with plain functions. torchvision's transforms are in test_other_libraries."""

import pytest
import torch

import wdsvid
from tests.helpers import contents, run
from wdsvid import stages


def noisy(pixels):
    kept = torch.nn.functional.dropout(torch.ones(pixels.shape), 0.1) > 0
    return (pixels // 2 + torch.randint(100, pixels.shape, dtype=torch.uint8)) * kept


PIPELINE = [stages.SampleClip(2, start="first"), stages.Decode(), stages.Apply(noisy)]


def test_draws_follow_the_sample_and_leave_the_models_stream_alone(numbered):
    torch.manual_seed(5)
    before = torch.get_rng_state()
    kinds = {}, {"num_workers": 2}, {"num_workers": 2, "worker_kind": "thread"}, {"seed": 1}
    *same, other = (
        contents(wdsvid.Loader(numbered, PIPELINE, shuffle=False, **kind)) for kind in kinds
    )
    assert torch.get_rng_state().equal(before)
    assert same[0] == same[1] == same[2]
    assert not {digest for *_, digest in other} & {digest for *_, digest in same[0]}


def test_two_of_them_draw_differently(numbered):
    add = stages.Apply(lambda pixels: pixels + torch.rand(()))
    subtract = stages.Apply(lambda pixels: pixels - torch.rand(()))
    plain = run(wdsvid.Dataset(numbered)[0], PIPELINE[:2])
    assert (run(plain, [add, subtract])["video"] - plain["video"]).abs().min() > 1e-3


def test_a_function_may_not_move_pixels_from_under_their_masks(people_dataset):
    crop = stages.Apply(lambda pixels: pixels[..., 8:, :])
    sample = next(one for one in people_dataset if one["tracks"])
    with pytest.raises(wdsvid.UsageError, match=r"masks.* cannot follow.*stages\.functional"):
        run(sample, [stages.PickTrack(), *PIPELINE[:2], crop])
    assert run(sample, [*PIPELINE[:2], crop])["video"].shape[2] == sample["video"].height - 8
