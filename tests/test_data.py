import dataclasses
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write_numbered

from msbrnn_jax import Segment
from msbrnn_jax.config import ChunkConfig, DataConfig
from msbrnn_jax.data.dataset import Video, load_dataset
from msbrnn_jax.data.video.containers import VideoInfo
from msbrnn_jax.runtime.cache import file_digest
from msbrnn_jax.runtime.threads import map_in_threads
from msbrnn_jax.training.auto_settings import choose_chunks
from msbrnn_jax.training.inputs.records import Records, targets_layout
from msbrnn_jax.training.inputs.windows import PADDING, Windows, cut_window


def lasting(seconds, fps):
    labels = [Segment("v", 1, 1 + seconds, "x")]
    return [Video("v", Path("v"), VideoInfo(4 / 3, fps, 99), "", labels, "train")]


@pytest.mark.parametrize(
    ("seconds", "native", "chosen"),
    [(0.2, 25, (25, 2)), (1, 30, (15, 6)), (30, 60, (15, 6)), (0.01, 30, (30, 1)), (0, 1, (1, 1))],
)
def test_the_rate_follows_the_labels(seconds, native, chosen):
    chunks = choose_chunks(ChunkConfig(), lasting(seconds, native))
    assert (chunks.fps, chunks.stride, chunks.width) == (*chosen, 192)


@given(st.floats(0.2, 60), st.floats(12, 240))
def test_short_actions_span_a_few_chunks(seconds, native):
    chunks = choose_chunks(ChunkConfig(), lasting(seconds, native))
    assert seconds * chunks.fps / chunks.stride >= 1.6
    assert choose_chunks(chunks, lasting(5, 10)) == chunks


def test_whole_videos_are_set_aside_but_no_class_is_lost(tmp_path):
    for number in range(9):
        write_numbered(tmp_path / f"{number}.mp4", 10 + number)
    rows = [f"{number},0,0.2,common" for number in range(7)] + ["0,0.2,0.3,rare", "7,,,"]
    (tmp_path / "labels.csv").write_text("\n".join(["video,start,end,label", *rows]))
    data = DataConfig(
        videos=str(tmp_path), labels=str(tmp_path / "labels.csv"), validation_fraction=0.25
    )
    for seed in range(6):
        dataset = load_dataset(data, seed)
        held = {video.name for video in dataset.split("validation")}
        assert (len(dataset.videos), dataset.classes) == (8, ["common", "rare"])
        assert len(held) == 2 and "0" not in held
    assert not load_dataset(dataclasses.replace(data, validation_fraction=0), 0).split("validation")


def test_a_changed_file_gets_a_new_digest_even_with_its_old_date(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(b"one")
    before, status = file_digest(tmp_path, path), path.stat()
    path.write_bytes(b"two")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert file_digest(tmp_path, path) != before
    path.write_bytes(b"one")
    assert file_digest(tmp_path, path) == before


def test_records_are_built_once_and_keep_their_order(tmp_path):
    made = [{"targets": np.arange(n, dtype=np.int32)} for n in (3, 1, 7, 2)]
    videos = [lasting(1, 25)[0]._replace(content=str(number)) for number in (0, 2)]

    def opened(make):
        return Records(tmp_path, "r", None, videos, targets_layout([], "exclusive"), make)

    opened(lambda shard: made[int(shard[0].content) :][:2])
    records = opened(lambda shard: pytest.fail("built again"))
    assert len(list((tmp_path / "r").iterdir())) == 2
    assert records.chunks == [3, 1, 7, 2]
    assert [records[n]["targets"].tolist() for n in range(4)] == [
        r["targets"].tolist() for r in made
    ]


def test_batches_depend_only_on_seed_and_step():
    lengths = [3, 20, 9]
    wholes = [
        {"inputs": 100 * n + np.arange(k), "targets": np.arange(k)} for n, k in enumerate(lengths)
    ]
    windows = Windows(lengths, lambda n, first, count: cut_window(wholes[n], first, count), 4)

    def drawn(steps, seed, key="inputs"):
        return np.stack([batch[key] for batch in windows.batches(3, steps, seed)])

    everything, targets = drawn(range(40), 0), drawn(range(40), 0, "targets")
    np.testing.assert_array_equal(drawn(range(17, 40), 0), everything[17:])
    assert (drawn(range(40), 1) != everything).any()
    assert set(everything.ravel()) == {value for whole in wholes for value in whole["inputs"]}
    assert (targets[everything[..., 0] == 0] == [0, 1, 2, PADDING]).all()


def test_threads_keep_order_pass_errors_on_and_stop_early():
    assert list(map_in_threads(lambda n: n * n, range(50), 3)) == [n * n for n in range(50)]
    with pytest.raises(ZeroDivisionError):
        list(map_in_threads(abs, (1 / n for n in (2, 1, 0)), 2))
    source = iter(range(1000))
    results = map_in_threads(abs, source, 2)
    next(results)
    results.close()
    assert next(source) < 10


def test_a_tolerance_spans_more_than_one_chunk():
    chunks = choose_chunks(ChunkConfig(), lasting(5, 50), tolerance_s=0.06)
    assert chunks.stride / chunks.fps == pytest.approx(0.04)


@pytest.mark.parametrize("independent", [False, True])
def test_windows_with_a_rare_class_are_drawn_more_often(independent):
    classes = np.full(4000, 2)
    classes[:2000], classes[3002] = 0, 1
    whole = {
        "inputs": classes,
        "targets": np.eye(3, dtype=int)[classes] if independent else classes,
    }

    def shares(balance):
        windows = Windows([4000], lambda _, *where: cut_window(whole, *where), 20)
        windows.repeat_rare([whole["targets"]], 2, balance)
        assert windows.per_epoch == 200
        drawn = next(windows.batches(1000, range(1), 0))["inputs"]
        return [(drawn == number).any(1).mean() for number in (0, 1)]

    assert shares(0) == pytest.approx([0.5, 0.005], abs=0.01)
    assert shares(0.5) == pytest.approx([0.4, 0.13], abs=0.03)
