"""Spans of long videos, cut without re-encoding."""

import av
import numpy as np
import pytest

import wdsvid
from tests.helpers import numbers, onset, packed, sequential, sequential_sound, stored_files
from tests.make_hard_videos import RECIPES
from tests.scenes import numbered_jpegs, write_images, write_numbered
from wdsvid.packing import assemble


@pytest.fixture(scope="module")
def cuts(hard, tmp_path_factory):
    """Six spans of each hard video, and one around each beep."""
    folder, random, records = tmp_path_factory.mktemp("cuts"), np.random.default_rng(0), []
    for recipe in RECIPES:
        truth = hard[1][recipe.name]
        count = truth["frames"]
        spans = {
            tuple(sorted(random.choice(count + 1, 2, replace=False).tolist())) for _ in range(4)
        }
        spans |= {(0, -(-count // 3)), (count - 1, count)}
        if recipe.sound:
            spans.add((truth["audio"]["beep_frame"] - 3, truth["audio"]["beep_frame"] + 5))
        records += [{"video": recipe.name, "start_frame": a, "end_frame": b} for a, b in spans]
    dataset = packed(records, folder / "out", root=hard[0])
    assert len(dataset) == len(records)
    return list(dataset), stored_files(folder / "out", folder / "files")


@pytest.mark.parametrize("name", [recipe.name for recipe in RECIPES])
def test_a_cut_has_exactly_its_frames_here_and_in_other_players(hard, cuts, name):
    truth, original = hard[1][name], sequential(hard[0] / name)
    for sample in (sample for sample in cuts[0] if sample["source"] == name):
        video, span = (
            sample["video"],
            slice(int(sample["span"]["start"]), int(sample["span"]["end"])),
        )
        assert numbers(video.frames()) == truth["numbers"][span]
        assert numbers([video[-1]]) == truth["numbers"][span][-1:]
        times = np.array(truth["times"][span])
        np.testing.assert_allclose(video.times, times - times[0], atol=0.001)
        played = sequential(cuts[1][sample["__key__"]])
        assert len(played) == len(video)
        if not truth["size_change"]:
            np.testing.assert_array_equal(played, original[span])


@pytest.mark.parametrize("name", [recipe.name for recipe in RECIPES if recipe.sound])
def test_sound_is_cut_with_the_picture(hard, cuts, name):
    truth = hard[1][name]
    first = truth["audio"]["beep_frame"] - 3
    span = {"unit": "frames", "start": first, "end": first + 8}
    (sample,) = (one for one in cuts[0] if (one["source"], one["span"]) == (name, span))
    expected = truth["audio"]["beep_time"] - truth["times"][first]
    assert onset(sample["video"].audio()) / 16000 == pytest.approx(expected, abs=0.002)
    file = cuts[1][sample["__key__"]]
    with av.open(str(file)) as container:
        starts_at = next(container.decode(audio=0)).time
        assert container.duration / 1e6 == pytest.approx(
            truth["times"][first + 8] - truth["times"][first], abs=0.03
        )
    heard = starts_at + onset(sequential_sound(file, 16000)) / 16000
    assert heard == pytest.approx(expected, abs=0.005)


def test_packets_are_copied_and_the_source_is_decoded_once(tmp_path, monkeypatch):
    source, ingest = write_numbered(tmp_path / "long.mp4", 240), assemble.ingest

    def noted(*arguments):
        with (tmp_path / "log").open("a") as log:
            log.write("x")
        return ingest(*arguments)

    monkeypatch.setattr(assemble, "ingest", noted)
    other = {"video": write_numbered(tmp_path / "other.mp4", 3)}
    records = [{"video": source, "start": start, "end": start + 0.4} for start in (1.0, 5.02, 8.5)]
    dataset = packed([records[0], other, *records[1:]], tmp_path / "out")
    assert (tmp_path / "log").read_text() == "xx"
    assert [numbers(one["video"].frames())[::9] for one in dataset][:3] == [
        [25, 34],
        [126, 135],
        [213, 222],
    ]
    original = source.read_bytes()
    for file in stored_files(tmp_path / "out", tmp_path / "files").values():
        with av.open(str(file), options={"ignore_editlist": "1"}) as container:
            packets = [bytes(packet) for packet in container.demux() if packet.size]
        assert len(packets) < 26
        assert "other" in file.name or all(packet in original for packet in packets)


def test_annotations_follow_the_cut(tmp_path):
    masks = np.zeros((30, 48, 80), bool)
    masks[np.arange(30), 5, np.arange(30)] = True
    boxes = np.array([[n, 0, n + 1, 9] for n in range(30)], float)
    track = {"id": 1, "part": "face", "boxes": boxes, "masks": masks, "control_frame": 17}
    video = write_numbered(tmp_path / "v.mp4", 30)
    spans = [{"start_frame": 15, "end_frame": 20}, {"start_frame": 0, "end_frame": 3}]
    cut, early = packed(
        [{"video": video, "tracks": [track], **span} for span in spans], tmp_path / "out"
    )
    face = cut["tracks"][1]["face"]
    np.testing.assert_array_equal(face.boxes(), boxes[15:20])
    np.testing.assert_array_equal(face.masks(), masks[15:20])
    assert (face.control_frame, face.valid_frames.tolist()) == (2, [0, 1, 2, 3, 4])
    assert early["tracks"][1]["face"].control_frame is None


def test_spans_outside_the_video(tmp_path):
    video = write_numbered(tmp_path / "v.mp4", 25)
    spans = [(0.5, 9), (2, 4), (0.01, 0.02), (1, 1), ("soon", 2)]
    summary = wdsvid.pack(
        [{"video": video, "start": a, "end": b} for a, b in spans], tmp_path / "out"
    )
    assert (summary.found, summary.packed, len(summary.refused)) == (5, 1, 4)
    assert "runs past the end" in str(summary)
    assert "v.mp4, seconds 2 to 4: no frame lies within it" in summary.refused[2].cause
    assert numbers(wdsvid.Dataset(tmp_path / "out")[0]["video"].frames()) == list(range(13, 25))


def test_the_times_of_frames_bound_a_span_exactly(tmp_path):
    write_images(tmp_path / "frames", numbered_jpegs(12))
    (sample,) = packed(tmp_path / "frames", tmp_path / "whole", source_fps=30)
    times = sample["video"].times
    for video in (
        tmp_path / "frames",
        stored_files(tmp_path / "whole", tmp_path / "files")[sample["__key__"]],
    ):
        records = [
            {"video": video, "start": times[n], "end": round(times[n + 4], 6)} for n in range(7)
        ]
        cuts = packed(records, tmp_path / "cut", source_fps=30, overwrite=True)
        assert [numbers(one["video"].frames()) for one in cuts] == [
            [*range(n, n + 4)] for n in range(7)
        ]
