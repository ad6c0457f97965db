import dataclasses
import json
import math
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from msbrnn_jax import Segment, read_labels
from msbrnn_jax.cli import main
from msbrnn_jax.data.labels.merl import CLASSES
from msbrnn_jax.decoding.plain import decode_detections, decode_segments
from msbrnn_jax.decoding.timeline import Timeline
from msbrnn_jax.detection.result import Result
from msbrnn_jax.evaluation.metrics import (
    average_precision,
    default_tolerance,
    detection_metrics,
    evaluate,
    event_metrics,
    segment_metrics,
)
from msbrnn_jax.evaluation.report.mistakes import confusions, worst_mistakes
from msbrnn_jax.evaluation.report.text import describe
from msbrnn_jax.evaluation.report.timeline import draw_timelines
from msbrnn_jax.segments import (
    IGNORED,
    UNANNOTATED,
    chunk_targets,
    co_occurring,
    independent_targets,
    unannotated_videos,
    without_gaps,
)
from msbrnn_jax.training.validation import validation_score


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


def plain_ap(hits, instances):
    precision = [np.mean(hits[: rank + 1]) for rank in range(len(hits))]
    return 100 * sum(max(precision[rank:]) for rank, hit in enumerate(hits) if hit) / instances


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
    expected = plain_ap(hits, len(truth))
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
        expected = 200 * len(claimed) / (len(actual) + len(found)) if actual or found else None
        assert metrics[f"f1@{least}"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("truth", "guess", "edit"),
    [("AAAB", "AAAB", 100), ("....", "....", None), ("....", ".A..", 0), ("A.BCA", "AAC.A", 75)],
)
def test_edit_score(truth, guess, edit):
    assert segment_metrics(spelled(truth), spelled(guess), {})["edit"] == edit


def test_no_examples_give_no_nan():
    metrics = evaluate(spelled("...."), spelled(".AA."), spelled(".AA."))
    assert metrics["midpoint_map"] is None
    json.dumps(metrics, allow_nan=False)
    assert evaluate(spelled("BB.."), spelled("BBA."))["midpoint_map"] == 100


def test_nothing_to_score_is_not_a_full_score():
    metrics = evaluate(spelled("...."), [], [])
    assert {metrics[key] for key in ("map@0.5", "frame_map", "f1@50", "edit")} == {None}
    assert "100" not in describe("all", metrics).split("\n")[1]
    truth = spelled("AB") + spelled("..", "empty")
    assert evaluate(truth, None, spelled("AC"))["edit"] == 50


@given(st.integers(0, 10**5), st.integers(1, 50), st.sampled_from([15, 29.97, 30]), st.booleans())
def test_a_hit_exactly_at_a_threshold_counts(first, frames, fps, rounded):
    def row(start, end):
        times = np.array([first + start, first + end]) / fps
        return [Segment("v", *(times.round(6) if rounded else times).tolist(), "a")]

    truth, half, less = row(0, 2 * frames), row(frames, 2 * frames), row(frames + 0.01, 2 * frames)
    for found, expected in ((half, 100), (less, 0)):
        metrics = evaluate(truth, found, found)
        assert metrics["f1@50"] == metrics["map@0.5"] == expected


def test_chosen_thresholds_come_with_their_mean():
    truth, found = [Segment("v", 0, 10, "a")], [Segment("v", 0, 4, "a")]
    metrics = evaluate(truth, found, ious=[0.3, 0.4, 0.5, 0.6])
    assert [metrics[key] for key in ("map@0.4", "map@0.5", "mean_map")] == [100, 0, 50]
    assert metrics["per_class"]["a"]["mean_ap"] == 50


LABELLED = st.builds(lambda row, label: row._replace(label=label), ROWS, st.sampled_from("xxy"))


@given(st.lists(LABELLED, max_size=8), st.lists(LABELLED, max_size=12), st.lists(ROWS, max_size=2))
def test_frame_ap_against_ranking_frames(truth, found, unknown):
    def covering(rows, label, frame):
        video, time = frame
        return [r for r in rows if (r.video, r.label) == (video, label) and r.start <= time < r.end]

    frames = [
        frame
        for frame in ((video, time) for video in "vw" for time in range(20))
        if not covering(unknown, "x", frame) or any(covering(truth, n, frame) for n in "xy")
    ]
    spans = [row._replace(label=UNANNOTATED) for row in unknown]
    labels = [*truth, *spans, Segment("v", 0, 0, ""), Segment("w", 0, 0, "")]
    per_class = detection_metrics(labels, found, {"v": 20, "w": 20})["per_class"]
    for name, figures in per_class.items():
        true = [bool(covering(truth, name, frame)) for frame in frames]
        said = [max((r.score for r in covering(found, name, f)), default=-1) for f in frames]
        expected = 100 * average_precision_score(true, said) if any(true) else None
        assert figures["frame_ap"] == pytest.approx(expected)


@given(st.lists(ROWS, min_size=1, max_size=8), st.lists(ROWS, max_size=12), st.integers(1, 3))
def test_event_scores_against_a_plain_loop(truth, found, tolerance):
    def hits(ranked):
        free = sorted(truth)
        for one in ranked:
            distances = {
                at: abs((one.start + one.end) / 2 - event.start)
                for at, event in enumerate(free)
                if event.video == one.video
            }
            nearest = min(distances, key=distances.get, default=None)
            yield (hit := nearest is not None and distances[nearest] <= tolerance)
            if hit:
                del free[nearest]

    truth = [row._replace(end=row.start) for row in truth]
    ranked = sorted(found, key=lambda one: (-one.score, one))
    best = [
        one
        for video in "vw"
        for one in [r for r in ranked if r.video == video][: sum(t.video == video for t in truth)]
    ]
    metrics = event_metrics(truth[::-1], found[::-1], tolerance)
    assert metrics["event_map"] == pytest.approx(plain_ap(list(hits(ranked)), len(truth)))
    assert metrics["within_tolerance"] == pytest.approx(100 * sum(hits(best)) / len(truth))


def events(*times, label="hit", video="v"):
    return [Segment(video, time, time, label) for time in times]


@pytest.mark.parametrize(
    ("truth", "tolerance"),
    [
        (events(1, 1.4) + events(1.2, 1.2, label="other"), 0.1),
        (events(0, 0.9, 2, 60), 0.5),
        (events(0, 600), 1),
        (events(3) + events(3.1, video="w"), 1),
    ],
)
def test_the_default_tolerance_follows_the_spacing_of_events(truth, tolerance):
    assert default_tolerance(truth) == evaluate(truth, [])["tolerance_s"] == tolerance


def test_points_and_intervals_are_scored_apart():
    found = [Segment("v", 4.9, 5.3, "hit"), Segment("v", 1, 3, "run")]
    both = evaluate([*events(5), Segment("v", 1, 3, "run")], found, found, {"v": 8}, None, 0.1)
    keys = "event_map", "within_tolerance", "midpoint_map", "map@0.7", "f1@50", "frame_accuracy"
    assert [both[key] for key in keys] == [100] * 6
    assert both["per_class"]["hit"] == {"instances": 1, "event_ap": 100, "within_tolerance": 100}
    alone = evaluate(events(5), found, found, {"v": 8}, tolerance_s=0.09)
    assert [alone[key] for key in keys] == [0, 0, None, None, None, None]
    assert "within 0.09 s" in alone["protocol"]["events"]


def test_a_label_wins_over_a_span_that_is_not_annotated():
    bouts = [Segment("v", 0.5, 2.5, "a"), Segment("v", 3.5, 4.5, "a")]
    truth = [Segment("v", 0, math.inf, UNANNOTATED), *bouts, *events(6.2)]
    none = IGNORED
    assert chunk_targets(8, 1, truth, ["a", "hit"]).tolist() == [none, 0, 0, none, 0, none, 1, none]
    columns = independent_targets(8, 1, truth, ["a", "hit"])
    assert columns[4:7].tolist() == [[1, 0, 0], [none] * 3, [0, 1, 0]]
    assert not unannotated_videos(truth)

    unjudged = [Segment("v", 7, 8, "a", 2), Segment("v", 9, 10, "hit", 2)]
    found = [*bouts, Segment("v", 5.5, 6.5, "hit"), *unjudged]
    metrics = evaluate(truth, found, found, {"v": 10}, tolerance_s=0.5)
    assert {value for key, value in metrics.items() if "map" in key or "f1" in key} == {100}
    assert metrics["within_tolerance"] == metrics["frame_accuracy"] == 100
    half = evaluate(truth, bouts[:1], bouts[:1], {"v": 10})
    assert [half[key] for key in ("midpoint_map", "edit", "event_map")] == [50, 50, 0]


def test_a_gap_wins_over_a_label():
    spans = [(0, 10), (12, 22), (30, 40)]  # One ends in a gap, one is mostly in it, one spans one.
    truth = [*(Segment("v", *span, "a") for span in spans), *events(15, 25)]
    gaps = {"v": [(6, 19, "damaged"), (31, 34, "no pictures")], "other": [(0, 5, "damaged")]}
    found = [Segment("v", *span, "a") for span in [(0, 6), (7, 9), (19, 22), (30, 40)]] + events(25)
    metrics = evaluate(truth, found, found, {"v": 50}, gaps)
    assert {value for key, value in metrics.items() if "map" in key or "f1" in key} == {100}
    assert metrics["frame_accuracy"] == 100 and metrics["per_class"]["a"]["instances"] == 2
    assert metrics["gaps"] == {"seconds": 16, "videos": 1, "actions": 2}
    assert evaluate(truth, found[1:2], gaps=gaps)["midpoint_map"] == 0
    targets = chunk_targets(8, 1, without_gaps(truth, gaps), ["a"])
    assert targets.tolist() == [0] * 6 + [IGNORED] * 2


def test_a_detection_in_time_that_is_not_annotated_adds_nothing():
    truth = [Segment("v", 1, 2, "a"), Segment("v", 4, 20, UNANNOTATED)]
    metrics = evaluate(truth, [Segment("v", 6.7, 12.5, "a", 0.4)], None, {"v": 20})
    assert metrics["frame_map"] == pytest.approx(25)


def test_times_exactly_on_a_limit_do_not_fall_by_rounding():
    assert co_occurring([Segment("v", 3.7, 9.7, "a"), Segment("v", 8.5, 10.1, "b")]) == ["a", "b"]
    action, _ = without_gaps([Segment("v", 0.1, 0.7, "a")], {"v": [(0.4, 1)]})
    assert action.label == UNANNOTATED


def in_tenths(labels, lengths):
    return st.builds(
        lambda video, start, length, label, score: Segment(
            video, start, min(start + length, 200), label, score
        ),
        *(st.sampled_from("vw"), st.integers(0, 200), lengths),
        *(st.sampled_from(labels), st.integers(0, 4)),
    )


@settings(max_examples=150)
@given(
    st.lists(in_tenths("ab", st.integers(1, 60)), min_size=1, max_size=5),
    st.lists(in_tenths("p", st.just(0)), max_size=3),
    st.lists(in_tenths([UNANNOTATED], st.integers(1, 200)), max_size=3),
    st.lists(in_tenths("abp", st.integers(0, 90)), max_size=10),
    st.lists(in_tenths("g", st.integers(1, 50)), max_size=2),
    st.integers(1, 200),
    st.booleans(),
)
def test_decimal_times_score_as_whole_ones_do(
    bouts, points, unknown, found, gaps, stop, has_durations
):
    """Sums of whole numbers are exact, so any difference comes from rounding."""
    unknown = [*unknown, Segment("v", stop, 200, UNANNOTATED)]
    found = [*found, *(Segment("v", t, t + 7, "a", 0.5) for t in range(stop, 190, 13))]

    def figures(per_second):
        def scaled(rows):
            return [r._replace(start=r.start / per_second, end=r.end / per_second) for r in rows]

        metrics = evaluate(
            scaled(bouts + points + unknown),
            scaled(found),
            scaled(found),
            dict.fromkeys("vw", 200 / per_second) if has_durations else None,
            {video: [r[1:3] for r in scaled(gaps) if r.video == video] for video in "vw"},
            tolerance_s=5 / per_second,
        )
        rows = {"all": metrics} | metrics["per_class"]
        return {
            (name, key): value
            for name, row in rows.items()
            for key, value in row.items()
            if not isinstance(value, dict) and key != "tolerance_s"
        }

    assert figures(10) == pytest.approx(figures(1), abs=1e-6)


def test_an_action_after_the_last_chunk_is_a_miss():
    result = result_of(np.array([0, 0.9, 0.9, 0.9]))
    mistakes = worst_mistakes([Segment("v", 1, 2, "a"), Segment("v", 4.1, 4.2, "a")], [result], 5)
    assert [(one.missed, one.segment.start) for one in mistakes] == [(True, 4.1)]


def result_of(*columns):
    """With one chunk a second, from the scores of the classes a and b."""
    scores = np.stack([*columns, 1 - np.sum(columns, 0)], 1)
    return Result("v", ["a", "b"][: len(columns)], scores, 1.0, float(len(scores)))


def test_validation_does_not_reward_saying_yes_throughout():
    truth = [Segment("v", 2.5, 6.5, "a")]
    always, rough, exact = (
        validation_score(truth, [result_of(0.1 + 0.8 * np.array([*text], float))])
        for text in ("1111111111", "0001111100", "0001111000")
    )
    assert (always, rough, exact) == (0, 100, 100)


def test_validation_leaves_gaps_out():
    result = result_of(0.9 * np.array([*"0110000000"], float))
    truth = [Segment("v", 0.5, 2.5, "a"), Segment("v", 6, 8, "a")]
    damaged = dataclasses.replace(result, gaps=[(5.5, 9.0, "damaged")])
    assert round(validation_score(truth, [result])) == 50
    assert round(validation_score(truth, [damaged])) == 100


def test_point_events_in_validation_and_in_the_report():
    result = result_of(0.9 * np.eye(12)[[1, 10]].sum(0), 0.8 * np.eye(12)[5])
    truth = events(1.7, 5.2, label="a")
    assert validation_score(truth, [result], 0.8) == pytest.approx(50, abs=0.005)
    assert validation_score(truth, [result], 0.6) == 0
    assert confusions(truth, [result], 0.8)[0].tolist() == [1, 1, 0]
    mistakes = worst_mistakes(truth, [result], 9, 0.8)
    assert {(m.missed, m.segment.start, m.instead) for m in mistakes} == {
        (True, 5.2, "b"),
        (False, 4.5, "a"),
        (False, 9.5, "background"),
    }
    faint = result_of(0.2 * np.eye(12)[2] + 0.1 * np.eye(12)[5] + 0.05 * np.eye(12)[9])
    assert not faint.segments and not worst_mistakes(truth, [faint], 9, 0.8)
    ticks = draw_timelines([result], truth).axes[0].collections[-1].get_segments()
    assert [tick[0, 0] for tick in ticks] == pytest.approx([1.7, 5.2], abs=0.01)
