"""Where the labelled actions happen: the box is fixed there if they stay in one place."""

import dataclasses
import itertools
import logging
from collections import defaultdict
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, UInt8
from scipy.ndimage import gaussian_filter

from msbrnn_jax.config import Config, Sampling, applies, replace_settings
from msbrnn_jax.data.dataset import Dataset, Video
from msbrnn_jax.data.video.decode import frames_near
from msbrnn_jax.data.video.display import Converter
from msbrnn_jax.data.video.timetable import timetable
from msbrnn_jax.errors import InputError
from msbrnn_jax.models.from_config import build_model
from msbrnn_jax.motion.tracker import evidence
from msbrnn_jax.motion.views import ViewMaker
from msbrnn_jax.runtime import hosts
from msbrnn_jax.runtime.devices import batch_map
from msbrnn_jax.runtime.files import digest
from msbrnn_jax.runtime.threads import CORES, map_in_threads
from msbrnn_jax.runtime.traces import jit_with_trace_cache

log = logging.getLogger(__name__)

Maps = Float[np.ndarray, "actions h w"]  # Each action's motion, on the flow's grid.
Region = tuple[float, float, float, float]

MOST_ACTIONS = 64
FEWEST_ACTIONS = 12
MOMENTS = 4  # Looked at in each action, about its middle.
LONGEST_STEP_S = 0.25  # Between them, so that little is decoded.
LONGEST_READ_S = 60  # In a file that cannot be sought in, later actions are passed over.
BLUR = 0.02  # As a share of the frame's shorter side, like the next two.
SMALLEST_SIDE, LARGEST_SIDE = 0.25, 0.7
LEAST_IN_COMMON = 0.15  # The share of an action's motion that most other actions have too.
HELD = 0.8  # The box holds this much of that motion,
LEAST_OF_CLASS = 0.25  # and this much of all the motion of each class.


def with_box(config: Config, dataset: Dataset) -> Config:
    """The settings with a fixed region or a size for the tracker's box, if both were left open."""
    if config.motion.box_size or not applies("motion.box_size", config):
        return config
    region = None
    # Frozen streams also serve other data sets, through `extract`.
    if config.streams.mode != "frozen" and "motion.memory_s" not in config.context.user_set:
        region = hosts.run_on_leader(lambda: _survey(config, dataset.split("train")))
    if region is None:
        log.info("The box follows the motion.")
        return replace_settings(config, motion={"box_size": ViewMaker.box_size})
    log.info(
        "The actions stay in one place, so the box is fixed: motion.region=%s. For videos that "
        "will be framed otherwise, train with --motion.box_size=0.5, and it follows the motion.",
        list(region),
    )
    return replace_settings(config, motion={"region": tuple(region)})


def common_region(maps: Maps, labels: Sequence[str]) -> Region | None:
    """The smallest square that holds the motion which most actions share, if they share enough.

    Args:
        maps: How much each cell moved during each action. Those where none did are left out.
        labels: Each action's class.

    Returns:
        Left, top, width and height, as shares of the frame; or None if the actions roam.
    """
    moved = maps.any((1, 2))
    if moved.sum() < FEWEST_ACTIONS:
        return None
    height, width = maps.shape[1:]
    shorter = min(height, width)
    shares = gaussian_filter(maps[moved], BLUR * shorter, axes=(1, 2))
    shares /= shares.sum((1, 2), keepdims=True)
    # The median drops what moves only now and then, such as a blink or a passer-by.
    common = np.median(shares, 0)
    if common.sum() < LEAST_IN_COMMON:
        return None
    integral = np.pad(common.cumsum(0).cumsum(1), [(1, 0), (1, 0)])
    for side in range(max(1, round(SMALLEST_SIDE * shorter)), int(LARGEST_SIDE * shorter) + 1):
        strips = integral[side:] - integral[:-side]
        held = strips[:, side:] - strips[:, :-side]
        if held.max() >= HELD * common.sum():
            break
    else:
        return None
    top, left = divmod(int(held.argmax()), held.shape[1])
    inside = shares[:, top : top + side, left : left + side].sum((1, 2))
    classes = np.array(labels)[moved]
    if any(inside[classes == name].mean() < LEAST_OF_CLASS for name in set(classes)):
        return None
    # Rounding down keeps it inside the frame.
    shares_of_frame = np.array([left / width, top / height, side / width, side / height])
    return tuple((np.floor(1000 * shares_of_frame) / 1000).tolist())


def _survey(config: Config, videos: Sequence[Video]) -> Region | None:
    """`common_region` of some actions of each class."""
    sampling = Sampling.of(config)
    view_maker = dataclasses.replace(build_model(config).view_maker(), stride=3, span=1)
    motion_map = jit_with_trace_cache(_motion_map, view_maker)

    def map_of(action: tuple[Video, float, float, str]) -> np.ndarray | None:
        luma = _frames_in(*action[:3], sampling)
        return None if luma is None else np.asarray(motion_map(luma))

    if len(actions := _some_actions(videos)) < FEWEST_ACTIONS:
        return None
    found = zip(map_in_threads(map_of, actions, CORES), actions, strict=True)
    seen = [(motion, action[3]) for motion, action in found if motion is not None]
    if not seen:
        return None
    maps, labels = zip(*seen, strict=True)
    return common_region(np.stack(maps), labels)


def _some_actions(videos: Sequence[Video]) -> list[tuple[Video, float, float, str]]:
    """Up to `MOST_ACTIONS`, from each class in turn, in an order that no seed changes."""
    by_class = defaultdict(list)
    for video in videos:
        for start_s, end_s, label in video.actions:
            by_class[label].append((video, start_s, min(end_s, video.info.duration_s), label))
    shuffled = [
        sorted(actions, key=lambda action: digest(action[0].name, action[1]))
        for _, actions in sorted(by_class.items())
    ]
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(*shuffled))
    return list(itertools.islice(filter(None, in_turn), MOST_ACTIONS))


def _frames_in(
    video: Video, start_s: float, end_s: float, sampling: Sampling
) -> UInt8[np.ndarray, "frames height width"] | None:
    """Three working frames at each of the `MOMENTS` of an action, if they are within reach."""
    step_s = max(min((end_s - start_s) / MOMENTS, LONGEST_STEP_S), 2 / sampling.fps)
    moments_s = (start_s + end_s) / 2 + step_s * (np.arange(MOMENTS) - (MOMENTS - 1) / 2)
    times_s = np.sort(moments_s[:, None] + np.arange(-1, 2) / sampling.fps, None).clip(0)
    can_seek = video.path.is_dir() or timetable(video.path, video.info.fps).zero_s is not None
    if not can_seek and times_s[0] > LONGEST_READ_S:
        return None
    try:
        frames = frames_near(video.path, times_s.tolist(), video.info.fps)
    except InputError:  # Damage is reported when the whole video is read.
        return None
    return np.stack(list(map(Converter("gray", (sampling.height, sampling.width)), frames)))


def _motion_map(
    view_maker: ViewMaker, luma: UInt8[Array, "frames height width"]
) -> Float[Array, "h w"]:
    motion = view_maker.motion(luma)
    return jnp.sum(batch_map(evidence, motion.adjacent, motion.centres), 0)
