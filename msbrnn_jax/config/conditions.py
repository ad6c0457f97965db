"""The conditions under which settings have an effect. `scope.py` says which setting needs which.

A condition on something that is not known yet, such as the labels, holds.
"""

from collections.abc import Callable
from typing import NamedTuple

from msbrnn_jax.config.context import InputKind
from msbrnn_jax.config.run import Config
from msbrnn_jax.config.sections import BACKBONES, HEADS, PRETRAINED, TrainConfig


class Condition(NamedTuple):
    """`otherwise` ends a sentence after "because". In it, `{c.method}` is the run's method."""

    holds: Callable[[Config], object]
    otherwise: str


def input_kind(config: Config) -> InputKind | None:
    """The kind of a run's inputs, or None before the data is given."""
    data = config.data
    if config.context.inputs:
        return config.context.inputs
    if data.videos:
        return InputKind.VIDEOS_WITH_BOXES if data.boxes else InputKind.VIDEOS
    if data.features:
        return InputKind.FEATURES
    return InputKind.IMAGES if data.images else None


def _inputs(*kinds: InputKind, otherwise: str) -> Condition:
    return Condition(lambda c: input_kind(c) in (*kinds, None), otherwise)


def _methods(*methods: str) -> Condition:
    return Condition(
        lambda c: c.method in methods,
        f"method={{c.method}} is not {' or '.join(methods)}",
    )


# The command, the method and the input.

TRAIN = Condition(lambda c: not c.context.syncing, "sync trains nothing, and reads only A and B")
MSB_RNN = _methods("msb_rnn")
ACTOMS = _methods("actoms")
KEY_ACTORS = _methods("key_actors")
SELF_SIMILARITY = _methods("self_similarity")
THEMES = _methods("themes")
NETWORK = _methods("msb_rnn", "key_actors")
WORDS = _methods("actoms", "self_similarity", "themes")
BAGS = _methods("self_similarity", "themes")

_VIDEO_KINDS = [kind for kind in InputKind if kind.is_video]
VIDEOS = _inputs(*_VIDEO_KINDS, otherwise="the inputs are not videos, so no stream is run")
FEATURES = _inputs(InputKind.FEATURES, otherwise="the inputs are not features")
SEVERAL_ROWS = Condition(lambda c: c.chunks.stride != 1, "with a stride of 1, a chunk is one row")
IMAGES = _inputs(InputKind.IMAGES, otherwise="the inputs are not images")
PIXELS = _inputs(*_VIDEO_KINDS, InputKind.IMAGES, otherwise="features are used at their own size")
OVER_TIME = _inputs(*_VIDEO_KINDS, InputKind.FEATURES, otherwise="images have no time")
RESAMPLED = _inputs(*_VIDEO_KINDS, otherwise="features keep their own rate, which is data.fps")

# The labels.

LABEL_FILES = Condition(
    lambda c: not c.context.labels or c.data.labels, "no label file is read (data.labels)"
)
TABLES = Condition(
    lambda c: LABEL_FILES.holds(c) or c.data.boxes, "no table of labels or boxes is read"
)
TIMED_LABELS = Condition(
    lambda c: not (c.context.labels and c.context.labels.clips), "each label is for a whole clip"
)
POINT_EVENTS = Condition(
    lambda c: not c.context.labels or c.context.labels.point_events,
    "the labels have no point events",
)
FOLDS = Condition(
    lambda c: c.data.folds or not c.context.labels or c.context.labels.layout,
    "data.folds is not set, and the labels are not in the MS-TCN layout",
)
NO_FOLDS = Condition(lambda c: not c.data.folds, "with data.folds, each fold is the test split")
RATE_NEEDED = Condition(
    lambda c: "data.fps" not in c.context.unused_in_reading,
    "these files carry their own times (the working rate is chunks.fps)",
)
FRAME_COLUMNS = Condition(
    lambda c: "data.first_frame" not in c.context.unused_in_reading,
    "it is for frame columns, and these files read the same with 0 or 1",
)


def unnamed(split: str) -> Condition:
    """The labels leave a split to be set aside. Folds replace the splits that they name."""
    return Condition(
        lambda c: c.data.folds or not c.context.labels or split not in c.context.labels.splits,
        f"the labels already name a {split} split",
    )


# Motion and views.


def _stream(part: str) -> Condition:
    return Condition(
        lambda c: any(part in stream for stream in c.model.streams),
        f"model.streams has no {part} stream",
    )


RGB_STREAM = _stream("rgb")
MOTION_STREAM = _stream("motion")
BOX_STREAM = _stream("box")
NO_GIVEN_BOXES = Condition(
    lambda c: not c.data.boxes and c.method != "key_actors", "the boxes come from data.boxes"
)
NO_REGION = Condition(lambda c: not c.motion.region, "motion.region replaces the tracker")
TRACKER = (BOX_STREAM, NO_GIVEN_BOXES, NO_REGION)
MOTION_OR_TRACKER = Condition(
    lambda c: MOTION_STREAM.holds(c) or all(condition.holds(c) for condition in TRACKER),
    "model.streams has no motion stream, and none follows the tracker",
)
# Key actors' boxes are linked into tracks by the flow inside them.
FLOW = Condition(
    lambda c: MOTION_OR_TRACKER.holds(c) or c.method == "key_actors", MOTION_OR_TRACKER.otherwise
)
SEVERAL_STEPS = Condition(
    lambda c: c.chunks.span > 1 or c.motion.direction == "forward",
    "with chunks.span=1 a path has one step, which all encodings give alike",
)

# Networks.

CNN = Condition(lambda c: c.model.backbone != "histograms", "histograms are not a CNN")
LOADABLE = Condition(
    lambda c: c.model.backbone in PRETRAINED or c.model.weights == "random",
    "model.backbone={c.model.backbone} has no pretrained weights, and starts from random ones",
)
NOT_FROZEN = Condition(lambda c: c.streams.mode != "frozen", "streams.mode=frozen trains no CNN")
CNNS_TRAIN = (TRAIN, MSB_RNN, VIDEOS, NOT_FROZEN)
JOINT = Condition(
    lambda c: c.streams.mode == "joint", "streams.mode=chunks trains the CNNs without a head"
)
JOINED_FEATURES = Condition(
    lambda c: c.model.fusion == "projection",
    "model.fusion={c.model.fusion} gives each stream a head of its own",
)
RANDOM_STREAMS = Condition(
    lambda c: NOT_FROZEN.holds(c) or (CNN.holds(c) and c.model.weights == "random"),
    "the streams are frozen, and nothing in them is random",
)
RANDOM_AT_ALL = Condition(
    lambda c: TRAIN.holds(c) or (CNN.holds(c) and c.model.weights == "random"),
    "nothing in sync is random",
)


def _has_field(config: Config, plugin: str, name: str) -> bool:
    fields = config.context.plugin_fields.get(plugin)
    return fields is None or name in fields


REMATERIALISES = Condition(
    lambda c: c.model.backbone in BACKBONES or _has_field(c, c.model.backbone, "rematerialise"),
    "{c.model.backbone} has no field named rematerialise",
)


def head_takes(size: str, *built_in: str) -> Condition:
    """The final head, or the one that the CNNs train with, has a field for some size."""

    def holds(config: Config) -> bool:
        heads = [config.model.head]
        if all(condition.holds(config) for condition in (*CNNS_TRAIN, JOINT)):
            heads.append(config.streams.head)
        return config.method == "key_actors" or any(
            head in built_in if head in HEADS else _has_field(config, head, size) for head in heads
        )

    return Condition(holds, f"model.head={{c.model.head}} has no field named {size}")


# Schedules.


def _schedule(config: Config, section: str) -> TrainConfig:
    return getattr(config, section)


def steps_open(section: str) -> Condition:
    """The number of updates is left to follow from the epochs."""
    return Condition(
        lambda c: not _schedule(c, section).steps,
        f"{section}.steps={{c.{section}.steps}} fixes the number of updates (null unsets it)",
    )


def changes_in_window(section: str) -> Condition:
    """Predictions can differ within a window, so that there is something to smooth."""

    def holds(config: Config) -> bool:
        joint_head = config.streams.head if JOINT.holds(config) else None
        head = config.model.head if section == "temporal" else joint_head
        return _schedule(config, section).window > 1 and head != "max_pool"

    return Condition(holds, f"{section}.window=1, or the head max_pool, gives one prediction")


# Descriptors and words.


def _may_be_points(config: Config) -> bool:
    unread_features = input_kind(config) in (InputKind.FEATURES, None) and not config.context.labels
    return bool(config.points.dimensions) or unread_features


DESCRIBED = Condition(
    lambda c: (
        WORDS.holds(c) or (c.method == "msb_rnn" and input_kind(c) in (InputKind.FEATURES, None))
    ),
    "method={c.method} does not take these inputs for points",
)
POSES = Condition(
    lambda c: c.method != "msb_rnn" or c.points.origin is not None,
    "without points.origin the head sees the features as they are",
)
POINTS = Condition(_may_be_points, "the inputs are not points (points.dimensions)")
VECTORS = Condition(lambda c: not c.points.dimensions, "points are cut into points.parts instead")
VELOCITIES = Condition(lambda c: c.method != "self_similarity", "self-similarities use no velocity")
SEVERAL_MATRICES = Condition(
    lambda c: (
        (POINTS.holds(c) and len(c.points.parts) > 1) or (VECTORS.holds(c) and c.words.strips > 1)
    ),
    "there is only one self-similarity matrix (words.strips, points.parts)",
)
SVM = Condition(
    lambda c: c.method == "actoms" or c.words.classifier == "svm",
    "words.classifier={c.words.classifier} is no SVM",
)
THEME_MODEL = Condition(
    lambda c: c.words.classifier == "themes", "words.classifier={c.words.classifier} has no themes"
)
ACTOM_CELLS = Condition(
    lambda c: c.actoms.model == "actoms", "actoms.model={c.actoms.model} counts in fixed cells"
)
ATTENTION = Condition(
    lambda c: c.actors.attention != "mean", "actors.attention=mean weighs all people alike"
)
