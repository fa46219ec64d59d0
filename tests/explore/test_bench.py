"""What `bench` tries, and what it makes of the results."""

import json

import wdsvid
from tests.helpers import files_in, invoke
from wdsvid import stages
from wdsvid.explore import trials
from wdsvid.explore.bench import advice_on
from wdsvid.explore.trials import Trial


def test_every_way_is_tried_on_a_copy(people):
    before = files_in(people / "shards")
    flags = "--set", "max_num_frames=9", "--set", "height=32", "--set", "width=48", "--json"
    result = invoke("bench", people / "shards", "--workers", 0, "--seconds", 0, *flags)
    tried = json.loads(result.stdout)["trials"]
    assert sorted(tried) == ["h264", "latents", "mpeg2", "repeats"]
    assert tried["h264"]["size"] != tried["mpeg2"]["size"] and tried["repeats"]["size"] is None
    assert files_in(people / "shards") == before


def test_only_what_gained_is_advised_with_its_gain():
    tried = {
        "repeats": Trial(1.1),
        "h264": Trial(3, 2),
        "mpeg2": Trial(3.3, 4),
        "latents": Trial(40),
    }
    transcode, latents = advice_on({"Decode"}, tried, 480, 10**6)
    assert (
        "--transcode --short-side 480: " in transcode and "3.0 times as fast, in 2.0" in transcode
    )
    assert "compute_layer" in latents and "40 times" in latents
    tried = {"repeats": Trial(2.5), "h264": Trial(0.9, 1), "mpeg2": Trial(1.4, 2)}
    codec, repeats = advice_on({"Decode"}, tried, None, 10**6)
    assert "--transcode --codec mpeg2: " in codec and "repeats=4: " in repeats and "2.5" in repeats


def test_long_videos_are_not_re_encoded_for_a_trial(numbered, monkeypatch):
    monkeypatch.setattr(trials, "_MOST_PIXELS", 1000)
    tried = trials.trials(
        wdsvid.Dataset(numbered), [stages.SampleClip(2), stages.Decode()], None, 0
    )
    assert tried == {} and "too long" in advice_on({"Decode"}, tried, None, 10**6)[0]


def test_a_video_that_is_listed_twice_is_tried_once(numbered):
    dataset = wdsvid.Dataset([numbered, numbered], "label == 20")
    assert "repeats" in trials.trials(dataset, [stages.SampleClip(2), stages.Decode()], None, 0)
