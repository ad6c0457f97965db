import json
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import fails

from msbrnn_jax import Segment, read_labels
from msbrnn_jax.cli import main
from msbrnn_jax.formats.annotations.merl import CLASSES
from msbrnn_jax.metrics import average_precision, detection_metrics, evaluate, segment_metrics
from msbrnn_jax.segments import Timeline, chunk_targets, decode_detections, decode_segments


def spelled(text, video="v"):
    """Segments from one letter a second. A dot is background."""
    scores = np.eye(4)[["ABC.".index(letter) for letter in text]]
    found = decode_segments(scores, Timeline(video, np.arange(len(text)) + 0.5, 1), "ABC")
    return found or [Segment(video, 0, 0, "")]


def test_the_published_merl_map(real_data, capsys):
    golden = real_data / "merl" / "golden"
    flags = [f"--truth={golden / 'truth.csv'}", f"--detections={golden / 'detections.csv'}"]
    assert main(["evaluate", *flags, "--json"]) == 0
    metrics = json.loads(capsys.readouterr().out)
    assert round(metrics["midpoint_map"], 2) == 81.87
    aps = [round(metrics["per_class"][name]["midpoint_ap"], 2) for name in CLASSES]
    assert aps == [92.61, 92.07, 70.31, 73.49, 80.85]


def test_decoding_the_authors_scores(real_data):
    chunks = np.load(real_data / "merl" / "golden" / "chunks.npz")
    timeline = Timeline("test_set", chunks["time"], 6)
    truth = read_labels(real_data / "merl" / "golden" / "truth.csv")
    detections = decode_detections(chunks["scores"], timeline, CLASSES)
    assert round(detection_metrics(truth, detections)["midpoint_map"], 2) == 81.89

    timeline = timeline._replace(centres_s=chunks["time"] + 4)
    actual = decode_segments(np.eye(6)[chunks["labels"]], timeline, CLASSES)
    found = decode_segments(chunks["scores"], timeline, CLASSES)
    metrics = segment_metrics(actual, found, {"test_set": 6 * len(chunks["time"])})
    figures = [round(metrics[key], 2) for key in ("f1@10", "f1@25", "f1@50", "frame_accuracy")]
    assert figures == [80.04, 78.33, 65.42, 76.27]


def test_detections_are_confident_runs_and_lesser_peaks():
    score = np.array([0.6, 0.9, 0.5, 0.1, 0.3, 0.3, 0.2, 0.4])
    timeline = Timeline("v", 2.0 * np.arange(8), 2, 0, 14.5)
    found = decode_detections(np.stack([score, 1 - score], 1), timeline, ["x"])
    assert [(d.start, d.end, d.score) for d in found] == [(0, 3, 0.9), (13, 14.5, 0.4), (7, 9, 0.3)]


def test_targets_keep_short_nested_and_point_actions():
    rows = [(0.0, 0.6, "a"), (0.2, 0.3, "b"), (0.81, 0.84, "b"), (1.0, 1.0, "a")]
    targets = chunk_targets(11, 0.1, [Segment("v", *row) for row in rows], ["a", "b"])
    assert targets.tolist() == [0, 0, 1, 0, 0, 0, 2, 2, 1, 2, 0]


def test_a_worked_average_precision():
    truth = [Segment("v", 0, 2, "x"), Segment("v", 4, 6, "x"), Segment("w", 0, 2, "x")]
    spans = [(0, 2), (0.5, 1.5), (8, 9), (5, 7)]  # A hit, a repeat, a miss, a hit on the very end.
    found = [Segment("v", *span, "x", 1 - rank / 10) for rank, span in enumerate(spans)]
    metrics = detection_metrics(truth, found)
    assert metrics["midpoint_map"] == metrics["map@0.3"] == pytest.approx(100 * (1 + 2 / 4) / 3)
    assert metrics["map@0.5"] == pytest.approx(100 / 3)


ROWS = st.builds(
    lambda video, start, length, score: Segment(video, start, start + length, "x", score),
    *(st.sampled_from("vw"), st.integers(0, 12), st.integers(0, 6), st.integers(0, 4)),
)


@given(st.lists(ROWS, min_size=1, max_size=8), st.lists(ROWS, max_size=12))
def test_midpoint_ap_against_a_plain_loop(truth, found):
    free, hits = sorted(truth), []
    for d in sorted(found, key=lambda d: (-d.score, d)):
        holding = [
            t for t in free if t.video == d.video and t.start <= (d.start + d.end) / 2 <= t.end
        ]
        hits.append(bool(holding))
        if holding:
            free.remove(holding[0])
    precision = [np.mean(hits[: rank + 1]) for rank in range(len(hits))]
    expected = 100 * sum(max(precision[rank:]) for rank, hit in enumerate(hits) if hit) / len(truth)
    assert detection_metrics(truth[::-1], found[::-1])["midpoint_map"] == pytest.approx(expected)


@given(st.lists(ROWS, min_size=1, max_size=8), st.lists(ROWS, max_size=12))
def test_ap_at_an_iou_against_a_plain_loop(truth, found):
    def iou(a, b):
        shared, union = (f(a.end, b.end) - g(a.start, b.start) for f, g in ((min, max), (max, min)))
        return (a.video == b.video) * (shared / union if union else 1)

    free, hits = sorted(truth), []
    for d in sorted(found, key=lambda d: (-d.score, d)):
        best = max(free, key=lambda t: iou(d, t), default=None)
        hits.append(best is not None and iou(d, best) >= 0.3)
        if hits[-1]:
            free.remove(best)
    expected = average_precision(np.array(hits, bool), len(truth))
    assert detection_metrics(truth[::-1], found[::-1])["map@0.3"] == pytest.approx(expected)


def frame_runs(text):
    groups = groupby(enumerate(text), key=lambda pair: pair[1])
    return [(letter, {at for at, _ in group}) for letter, group in groups if letter != "."]


@given(st.lists(st.tuples(st.sampled_from("AAB.."), st.sampled_from("AABC.")), min_size=1))
def test_segment_scores_against_counting_frames(pairs):
    truth, guess = zip(*pairs, strict=True)
    metrics = segment_metrics(spelled(truth), spelled(guess), {"v": len(truth)})
    assert metrics["frame_accuracy"] == pytest.approx(100 * np.mean([a == b for a, b in pairs]))
    actual, found = frame_runs(truth), frame_runs(guess)
    for least in (10, 25, 50):
        claimed = set()
        for letter, frames in found:
            ious = [(letter == other) * len(frames & of) / len(frames | of) for other, of in actual]
            if ious and max(ious) >= least / 100:
                claimed.add(np.argmax(ious))
        expected = 200 * len(claimed) / (len(actual) + len(found)) if actual or found else 100
        assert metrics[f"f1@{least}"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("truth", "guess", "edit"),
    [("AAAB", "AAAB", 100), ("....", "....", 100), ("....", ".A..", 0), ("A.BCA", "AAC.A", 75)],
)
def test_edit_score(truth, guess, edit):
    assert segment_metrics(spelled(truth), spelled(guess), {})["edit"] == edit


def test_no_examples_give_no_nan():
    metrics = evaluate(spelled("...."), spelled(".AA."), spelled(".AA."))
    assert metrics["midpoint_map"] is None
    json.dumps(metrics, allow_nan=False)
    assert evaluate(spelled("BB.."), spelled("BBA."))["midpoint_map"] == 100


def test_evaluate_matches_names_and_explains_itself(tmp_path, capsys):
    truth, found = tmp_path / "truth.csv", tmp_path / "found.csv"
    truth.write_text("video,start,end,label,split\nA.mp4,0,2,reach,test\nb.mp4,0,2,reach,train\n")
    found.write_text("video,start,end,label,score\nday/a,0,2,Reach,0.5\n")
    flags = ["evaluate", f"--truth={truth}", f"--detections={found}"]
    assert main([*flags, "--split=Test", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["midpoint_map"] == 100
    assert main(flags) == 0
    output = capsys.readouterr()
    assert "50.00" in output.out and "midpoint lies" in output.out
    assert "1 of 2 videos have no predictions" in output.err
    assert "no split named val" in fails(capsys, *flags, "--split=val")
    assert "predictions are for day/a" in fails(capsys, *flags, "--split=train")
    assert "--detections" in fails(capsys, *flags[:2])
