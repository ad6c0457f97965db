"""Groups from every source of labels, and labels that stop early."""

import json

import numpy as np
import openpyxl
import pytest
from support import fails, succeeds
from test_annotations import EAF

from msbrnn_jax import InputError, Segment
from msbrnn_jax.config import DataConfig
from msbrnn_jax.data.coverage import time_by_kind
from msbrnn_jax.data.dataset import load_dataset
from msbrnn_jax.data.hold_out import hold_out

VIDEOS = [f"v{number}" for number in range(8)]
PAIRS = {video: f"s{number // 2}" for number, video in enumerate(VIDEOS)}


@pytest.fixture
def load(tmp_path):
    """Loads eight videos of 40 s with some label files."""
    for folder in ("features", "labels"):
        (tmp_path / folder).mkdir()
    for video in VIDEOS:
        np.save(tmp_path / "features" / f"{video}.npy", np.zeros((40, 2)))

    def load(files, seed=0, splits=None, **settings):
        for name, text in files.items():
            (tmp_path / "labels" / name).write_text(text)
        places = {name: str(tmp_path / name) for name in ("features", "labels")}
        return load_dataset(DataConfig(**places | {"fps": 1} | settings), seed, splits=splits)

    return load


def table(column, values):
    rows = (f"{video},1,2,x,{value}" for video, value in values)
    return "\n".join([f"video,start,end,label,{column}", *rows])


def boris(variable):
    observations = {
        video: {
            "type": "MEDIA",
            "file": {"1": [f"{video}.mp4"]},
            "independent_variables": {"cage": group},
            "events": [[time, "" if variable else group, "x", "", ""] for time in (1, 2)],
        }
        for video, group in PAIRS.items()
    }
    return {"a.boris": json.dumps({"behaviors_conf": {}, "observations": observations})}


SOURCES = {
    "subject column": ({"a.csv": table("Participant ID", PAIRS.items())}, None),
    "a table a video": (
        {f"{v}_labels.csv": f"start,end,label,group\n1,2,x,{g}" for v, g in PAIRS.items()},
        None,
    ),
    "named column": ({f"{v}.csv": table("day", [(v, g)]) for v, g in PAIRS.items()}, "Day"),
    "boris subjects": (boris(variable=False), None),
    "boris variable": (boris(variable=True), "cage"),
    "elan": (
        {
            f"{v}.eaf": EAF.replace("cam", v).replace('"body"', f'"body" PARTICIPANT="{g}"')
            for v, g in PAIRS.items()
        },
        None,
    ),
    "activitynet": (
        {
            "a.json": json.dumps(
                {
                    "database": {
                        v: {"animal": g, "annotations": [{"segment": [1, 2], "label": "x"}]}
                        for v, g in PAIRS.items()
                    }
                }
            )
        },
        None,
    ),
    "class columns": (
        {f"{v}.csv": f"time,x,patient\n0,0,{g}\n1,1,{g}\n2,0,{g}" for v, g in PAIRS.items()},
        "patient",
    ),
    "groups file": (
        {f"{video}.txt": "1\t2\tx" for video in VIDEOS}
        | {"groups.csv": "video,group\n" + "".join(f"{v}.mp4,{g}\n" for v, g in PAIRS.items())},
        None,
    ),
}


@pytest.mark.parametrize("source", SOURCES)
def test_groups_hold_from_every_source(load, source):
    files, group = SOURCES[source]
    for seed in range(3):
        dataset = load(files, seed, group=group, test_fraction=0.2, after_last_label="background")
        assert {video.name: video.group for video in dataset.videos} == PAIRS
        splits = [video.split for video in dataset.videos]
        assert splits[::2] == splits[1::2] and len(set(splits)) == 3


def test_groups_on_a_sheet_of_their_own(load, tmp_path):
    workbook = openpyxl.Workbook()
    people = workbook.create_sheet("people")
    workbook.active.append(["video", "start", "end", "label"])
    people.append(["video", "subject", "age", "weight"])
    for video, subject in PAIRS.items():
        workbook.active.append([video, 1, 2, "x"])
        people.append([video, subject, 30, 70])
    workbook.save(tmp_path / "labels" / "a.xlsx")
    assert {video.name: video.group for video in load({}).videos} == PAIRS


def test_groups_of_a_layout(load, tmp_path):
    (tmp_path / "groundTruth").mkdir()
    for video in VIDEOS:
        (tmp_path / "groundTruth" / f"{video}.txt").write_text("x\ny\n" + "background\n" * 38)
        np.save(tmp_path / "features" / f"{video}.npy", np.zeros((2, 40)))
    (tmp_path / "groups.csv").write_text(SOURCES["groups file"][0]["groups.csv"])
    for group in (None, "subject"):
        dataset = load({}, features=str(tmp_path), labels=None, group=group)
        assert {video.name: video.group for video in dataset.videos} == PAIRS


def test_a_table_of_groups_must_name_the_videos(load):
    files = SOURCES["groups file"][0]
    dataset = load(files | {"groups.csv": files["groups.csv"].replace(".mp4", ".txt")})
    assert {video.name: video.group for video in dataset.videos} == PAIRS
    with pytest.raises(InputError, match=r"gives groups to video0\.mp4.*none to v0"):
        load({"groups.csv": files["groups.csv"].replace("\nv", "\nvideo")})


def test_spellings_of_a_number_are_one_subject(load):
    names = ["0", "0.0", "1", "01", "10", "10.0", "1.1", "1.10"]
    dataset = load({"a.csv": table("subject", zip(VIDEOS, names, strict=True))})
    assert [video.group for video in dataset.videos] == [*"0011", "10", "10", "1.1", "1.10"]


def test_subjects_who_meet_are_one_group_and_one_in_every_video_is_none(load, caplog):
    rows = [*PAIRS.items(), ("v1", "s1"), *((video, "intruder") for video in VIDEOS)]
    dataset = load({"a.csv": table("subject", rows)})
    assert [video.group for video in dataset.videos] == ["s0"] * 4 + ["s2", "s2", "s3", "s3"]
    assert "in every split: intruder" in caplog.text
    dataset = load({"a.csv": table("subject", rows[-8:])})
    assert {video.group for video in dataset.videos} == {None} and dataset.split("validation")


def test_a_group_is_split_only_on_request(load):
    rows = "".join(f"{video},1,2,only {group},{group}\n" for video, group in PAIRS.items())
    files = {"a.csv": "video,start,end,label,subject\n" + rows}
    assert not load(files).split("validation")
    assert len(load(files, group="video").split("validation")) == 1
    with pytest.raises(InputError, match="no group for v7"):
        load({"a.csv": table("group", (PAIRS | {"v7": ""}).items())})


def test_a_runs_own_splits_are_kept(load):
    splits = {"v0": "test", "v1": "validation"}
    dataset = load({"a.csv": table("subject", PAIRS.items())}, splits=splits)
    assert {video.name: video.split for video in dataset.videos} == splits


def labelled_until(last_s, more=""):
    rows = (f"{v},{t},{t + 2},x\n" for v in VIDEOS for t in range(2, last_s, 4))
    return {"a.csv": "video,start,end,label\n" + "".join(rows) + more}


def test_labels_that_stop_early_need_an_answer(load):
    with pytest.raises(InputError, match=r"stop early in 8 of 8 videos: in v0 at 12 s of 40"):
        load(labelled_until(12))
    assert load(labelled_until(12), after_last_label="background").videos[0].spans[-1][1] == 12
    video = load(labelled_until(12), after_last_label="not_annotated").videos[0]
    assert video.spans[-1] == (12, 40, "not annotated")


@pytest.mark.parametrize(
    "files",
    [
        labelled_until(36),
        labelled_until(12, "".join(f"{video},12,40,background\n" for video in VIDEOS)),
        labelled_until(12, "".join(f"{video},12,,not annotated\n" for video in VIDEOS)),
        {f"{video}.txt": "x\ny\nx\n" + "background\n" * 37 for video in VIDEOS},
        {"a.csv": table("note", PAIRS.items())},
    ],
)
def test_labels_that_cover_their_videos_or_have_no_gaps_need_none(load, files):
    assert len(load(files).videos) == 8


def test_a_label_counts_inside_a_span_that_is_not_annotated():
    spans = (1, 3, "a"), (2, 4, "b"), (6, np.inf, "not annotated"), (7, 8, "a")
    seconds = time_by_kind([Segment("v", *span) for span in spans], 10)
    assert seconds == {"labelled": 4, "background": 3, "not annotated": 3}


def test_check_shows_the_time_of_each_kind(load, tmp_path, capsys):
    points = "".join(f"{video},1,1,blink\n" for video in VIDEOS)
    (tmp_path / "a.csv").write_text(labelled_until(12, points)["a.csv"])
    check = "check", "--videos", tmp_path / "features", "--labels", tmp_path / "a.csv", "--fps=1"
    assert "1 problem" in fails(capsys, *check)
    succeeds(*check, "--data.after_last_label=not_annotated")
    lines = capsys.readouterr().out.splitlines()
    kinds = ("labelled", "background", "not annotated")
    assert [line.split()[-1] for line in lines if line.startswith(kinds)] == [
        "48.00",
        "48.00",
        "224.00",
    ]
    assert not any("shorter than" in line for line in lines)


@pytest.mark.parametrize("seed", range(8))
def test_validation_is_near_its_share_and_has_videos_with_no_action(seed):
    sizes = {"large": 8, "a": 2, "b": 2, "c": 2, "d": 2, "still": 2, "quiet": 2}
    groups = {f"{group}{n}": group for group, size in sizes.items() for n in range(size)}
    labels = {
        video: [
            Segment(video, 0, 0, "")
            if group in ("still", "quiet")
            else Segment(video, 1, 2, "fall")
        ]
        for video, group in groups.items()
    }
    held = hold_out(labels, groups, 0.2, seed, 32)
    assert len(held) == 4 and len({groups[video] for video in held}) == 2
    assert {labels[video][0].label for video in held} == {"", "fall"}
