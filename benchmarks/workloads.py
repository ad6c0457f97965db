"""Made-up videos and models with random weights, so that timing needs no download."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import av
import cv2
import numpy as np

from msbrnn_jax.config import replace_settings
from msbrnn_jax.config.parsing import parse_config
from msbrnn_jax.data.video.h264 import write_video
from msbrnn_jax.runtime.files import atomically

FPS = 30
PIECE_S = 6
CLASSES = list("abcde")
PAPER_RATE = ["--chunks.fps=15", "--chunks.stride=6"]
MODELS = {
    "cpu.yaml": ["--config=cpu", "--chunks.width=192"],
    "ResNet-18": ["--config=gpu", "--chunks.width=352"],
    "VGG-16": ["--config=merl_shopping", "--chunks.width=352"],
}
# Width, height, seconds and the number of files.
VIDEOS = {
    "2 min": (920, 680, 120, 1),
    "3 s": (920, 680, 3, 1),
    "18 s": (920, 680, 18, 1),
    "200 x 3 s": (920, 680, 3, 200),
    "1080p, 30 s": (1920, 1080, 30, 1),
    "20 min": (920, 680, 1200, 1),
}


def scene(width: int, height: int, frames: int) -> Iterator[np.ndarray]:
    """Textured shapes that move over a textured floor, with sensor noise."""
    random = np.random.default_rng(0)

    def texture(rows: int, columns: int) -> np.ndarray:
        coarse = (random.normal(size=(rows // n + 2, columns // n + 2, 3)) for n in (3, 12, 48))
        layers = [
            cv2.resize(layer, (columns, rows), interpolation=cv2.INTER_CUBIC) for layer in coarse
        ]
        return (128 + 22 * sum(layers)).clip(8, 247).astype(np.uint8)

    floor, side = texture(height, width), height // 3
    shapes = [texture(side, side) for _ in range(3)]
    noise = random.integers(0, 5, (11, height, width, 1), np.uint8)
    for number in range(frames):
        frame, turn = floor.copy(), 2 * np.pi * number / (PIECE_S * FPS)
        for k, shape in enumerate(shapes):
            x = (width - side) * (0.5 + 0.45 * np.sin(turn + 2 * k))
            y = (height - side) * (0.5 + 0.4 * np.cos(turn * (1 + k % 2) + k))
            move, onto = np.array([[1, 0, x], [0, 1, y]]), cv2.BORDER_TRANSPARENT
            cv2.warpAffine(shape, move, (width, height), frame, borderMode=onto)
        yield frame + noise[number % len(noise)]


def _slug(name: str) -> str:
    return "".join(letter for letter in name if letter.isalnum())


def videos(folder: Path, name: str) -> Path:
    """A folder of H.264 files made with x264's default settings. Long ones repeat a short piece."""
    width, height, seconds, count = VIDEOS[name]
    piece_s = min(seconds, PIECE_S)
    piece = folder / f"piece_{height}_{piece_s}.mp4"
    if not piece.exists():
        with atomically(piece) as draft:
            write_video(draft, scene(width, height, piece_s * FPS), FPS)
    if not (target := folder / _slug(name)).exists():
        with atomically(target) as draft:
            draft.mkdir()
            _repeat(piece, draft / "0.mp4", seconds // piece_s)
            for number in range(1, count):
                shutil.copy(draft / "0.mp4", draft / f"{number}.mp4")
    return target


def _repeat(piece: Path, target: Path, times: int) -> None:
    with av.open(piece) as template, av.open(target, "w") as output:
        stream = output.add_stream_from_template(template.streams.video[0])
        for turn in range(times):
            with av.open(piece) as source:
                shift = turn * source.streams.video[0].duration
                for packet in (packet for packet in source.demux(video=0) if packet.size):
                    packet.pts, packet.dts, packet.stream = (
                        packet.pts + shift,
                        packet.dts + shift,
                        stream,
                    )
                    output.mux(packet)


def settings(name: str):
    """A shipped config, less what the peer does not have: the TCN, and some augmentation."""
    return replace_settings(
        parse_config([*MODELS[name], *PAPER_RATE]),
        model={"weights": "random", "outputs": "exclusive", "head": "bilstm"},
        streams={"head": "bilstm"},
        motion={"box_size": 0.5},
        augment=dict.fromkeys(("zoom", "rotate", "stretch", "mix"), 0.0),
    )


def model_path(folder: Path, name: str) -> Path:
    return folder / f"model_{_slug(name)}"


def model(folder: Path, name: str) -> Path:
    """A model folder with a network of its own for each of the four streams."""
    # Imported here, so that the process which times whole commands never holds an accelerator.
    from msbrnn_jax.models.from_config import build_model
    from msbrnn_jax.models.saved import SavedModel, save_model
    from msbrnn_jax.models.weights import (
        feature_width,
        initial_cnn_variables,
        initial_head_variables,
    )

    if not (target := model_path(folder, name)).exists():
        config = settings(name)
        module = build_model(config, CLASSES)
        weights = initial_cnn_variables(module, "random", 0)
        head = initial_head_variables(module.make_head(), feature_width(module, weights), 0)
        save_model(target, SavedModel(config, CLASSES, {"streams": weights, "head": head}))
    return target


if __name__ == "__main__":
    model(Path(sys.argv[1]), sys.argv[2])
