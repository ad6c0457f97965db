"""Every setting, with its default and its limits."""

import dataclasses
import math
import re
from dataclasses import dataclass
from typing import Any, Literal

from msbrnn_jax.errors import InputError

Stream = Literal["frame_rgb", "box_rgb", "frame_motion", "box_motion"]
FlowPreset = Literal["default", "accurate"]
Precision = Literal["auto", "float32", "bfloat16"]

BACKBONES = ("small", "resnet18", "vgg16")
HEADS = ("none", "forward_lstm", "backward_lstm", "bilstm", "tcn")


def _within(default: Any, least: float, most: float = math.inf) -> Any:
    return dataclasses.field(default=default, metadata={"limits": (least, most)})


def _check_limits(section: Any, prefix: str) -> None:
    for field in dataclasses.fields(section):
        value = getattr(section, field.name)
        if dataclasses.is_dataclass(value):
            _check_limits(value, f"{field.name}.")
        elif value is not None and "limits" in field.metadata:
            least, most = field.metadata["limits"]
            if not (math.isfinite(value) and least <= value <= most):
                allowed = f"at least {least}" if most == math.inf else f"from {least} to {most}"
                raise InputError(f"{prefix}{field.name} is {value}, but must be {allowed}.")


@dataclass(frozen=True)
class Reading:
    """How label files are read.

    Attributes:
        fps: Rate of features, of folders of frames, and of frame numbers that have no video.
        first_frame: The number that a table's frame columns give to a video's first frame.
        tiers: The ELAN tiers, VIA attributes or BORIS observations to read.
        subjects: The subjects whose actions are read.
        rename: New names for classes, as {old: new}. Classes with the same new name merge.
        drop: Classes that become background.
    """

    fps: float | None = _within(None, 0.01, 1000)
    first_frame: int = _within(0, 0, 1)
    tiers: tuple[str, ...] = ()
    subjects: tuple[str, ...] = ()
    rename: dict[str, str] | None = None
    drop: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _check_limits(self, "data.")


@dataclass(frozen=True)
class Data(Reading):
    """The videos and their labels.

    Attributes:
        videos: Folder of videos. Sub-folders are searched too.
        features: In place of videos: a folder of .npy features, or one in the MS-TCN layout.
        labels: Label file, or a folder of them. Default: the MS-TCN layout's, or a folder a class.
        boxes: Your own boxes in place of the tracker: a table, or a folder of MOT text files.
        group: The label table's column, such as the subject, whose videos stay in one split.
            Default: the column named group, if there is one.
        folds: Cross-validate over this many folds, in place of any split column.
        fold: The fold to test on, from 0. Default: each in turn. In the MS-TCN layout, the split.
        validation_fraction: Share of training videos set aside when no split is named validation.
        test_fraction: Share of training videos set aside when no split is named test.
        cache: Folder for clips and features. Default: $MSBRNN_CACHE, or the user's cache folder.
        memory_gb: Most memory that training may fill with views or features, to reuse them.
    """

    videos: str | None = None
    features: str | None = None
    labels: str | None = None
    boxes: str | None = None
    group: str | None = None
    folds: int | None = _within(None, 2, 1000)
    fold: int | None = _within(None, 0, 1000)
    validation_fraction: float = _within(0.15, 0, 0.9)
    test_fraction: float = _within(0.0, 0, 0.9)
    cache: str | None = None
    memory_gb: float = _within(4.0, 0)


@dataclass(frozen=True)
class Chunks:
    """How a video is sampled and cut.

    Attributes:
        fps: Working frame rate. Default: chosen from the labels.
        stride: Working frames from one prediction to the next. Default: chosen from the labels.
        span: A chunk sees this many working frames on each side of its centre.
        height: Working frame height in pixels.
        width: Working frame width in pixels. Default: from the videos' median aspect ratio.
    """

    fps: float | None = _within(None, 0.01, 1000)
    stride: int | None = _within(None, 1, 256)
    span: int = _within(3, 1, 32)
    height: int = _within(144, 16, 2160)
    width: int | None = _within(None, 16, 4096)


@dataclass(frozen=True)
class Motion:
    """Optical flow, its encoding, and the tracker.

    Attributes:
        flow: Flow preset. default solves at half the working size, accurate at the whole.
        encoding: Total displacements from one frame; flows as they are; or flows along each path.
        direction: Follow motion both ways from the central frame, or forward from the first.
        subtract_mean: Take each flow's mean vector from it, to offset a moving camera.
        box_size: Side of the tracker's square box, as a share of the frame's shorter side.
        memory_s: Seconds after which motion has lost 63 per cent of its pull on the box.
        region: Fixed box in place of the tracker: [left, top, width, height], each from 0 to 1.
    """

    flow: FlowPreset = "default"
    encoding: Literal["pixel_trajectories", "flow_stacking", "trajectory_stacking"] = (
        "pixel_trajectories"
    )
    direction: Literal["bidirectional", "forward"] = "bidirectional"
    subtract_mean: bool = False
    box_size: float = _within(0.5, 0.05, 1)
    memory_s: float = _within(1.0, 0.001)
    region: tuple[float, float, float, float] | None = None


@dataclass(frozen=True)
class Model:
    """The networks.

    Attributes:
        backbone: The CNN of each stream: small, resnet18, vgg16, or your own as module:Class.
        weights: Starting weights: imagenet, random, a hub name, or a .safetensors file. The small
            backbone has no ImageNet weights, and starts from random ones.
        image_size: Side of each view in pixels.
        streams: The views that the model looks at.
        projection: Values that the joined features are projected to.
        fusion: projection joins the streams' features. mean and svm give each stream a head of
            its own, and join their predictions.
        head: none, forward_lstm, backward_lstm, bilstm, tcn, or your own as module:Class.
        hidden: LSTM units in each direction, or the TCN's channels.
        tcn_stages: Stages of the TCN. Each refines the predictions of the one before.
        tcn_layers: Layers in each stage of the TCN. Each doubles the dilation.
        outputs: exclusive gives one class at a time, independent lets classes overlap, and clip
            gives one class for a whole video. Default: chosen from the labels.
        precision: Arithmetic of the CNNs. auto is bfloat16 on accelerators and float32 on CPUs.
    """

    backbone: str = "small"
    weights: str = "imagenet"
    image_size: int = _within(48, 32, 1024)
    streams: tuple[Stream, ...] = ("frame_rgb", "box_rgb", "frame_motion", "box_motion")
    projection: int = _within(200, 1, 16384)
    fusion: Literal["projection", "mean", "svm"] = "projection"
    head: str = "bilstm"
    hidden: int = _within(60, 1, 4096)
    tcn_stages: int = _within(3, 1, 16)
    tcn_layers: int = _within(6, 1, 16)
    outputs: Literal["auto", "exclusive", "independent", "clip"] = "auto"
    precision: Precision = "auto"


@dataclass(frozen=True)
class Augment:
    """Random changes to the views while the CNNs train. Each is drawn once for a window.

    Attributes:
        shift: Largest shift, as a share of the view's side.
        colour: Largest relative change of brightness and contrast.
        speed: Largest relative change of the length of motion vectors.
        flip: Mirror half of the windows. This swaps left and right actions.
    """

    shift: float = _within(0.08, 0, 0.5)
    colour: float = _within(0.2, 0, 1)
    speed: float = _within(0.2, 0, 1)
    flip: bool = False


@dataclass(frozen=True)
class Schedule:
    """Training of the projection and the head on fixed features.

    Attributes:
        epochs: Passes over the training videos. Small data sets get more, to reach min_steps.
        min_steps: Fewest updates.
        steps: Exact number of updates, in place of epochs and min_steps.
        batch: Windows in each update, over all devices.
        accumulate: Parts that each batch is worked through in, to need less memory.
        window: Chunks in a window.
        learning_rate: Peak rate of AdamW, after a linear warm-up and before a cosine decay.
        weight_decay: Decoupled decay of the weight matrices.
        dropout: Share of values dropped before and after the projection.
        smoothing: Weight of the loss on changes between chunks. Default: 0.15 for the TCN, else 0.
        checkpoint_s: Seconds between checkpoints.
    """

    epochs: float = _within(20.0, 0)
    min_steps: int = _within(300, 1)
    steps: int | None = _within(None, 1)
    batch: int = _within(16, 1, 65536)
    accumulate: int = _within(1, 1, 65536)
    window: int = _within(64, 1, 4096)
    learning_rate: float = _within(1e-3, 0)
    weight_decay: float = _within(0.05, 0)
    dropout: float = _within(0.3, 0, 0.95)
    smoothing: float | None = _within(None, 0)
    checkpoint_s: float = _within(60.0, 0)


@dataclass(frozen=True)
class StreamSchedule(Schedule):
    """Training of the CNNs.

    Attributes:
        mode: frozen keeps the starting weights, chunks trains each stream alone on chunk labels,
            and joint trains all of them with a head.
        head: The head that they train with in joint mode. It need not be model.head.
        rematerialise: Compute activations again in the backward pass, to need less memory.
        seed: Their own seed, so that runs with different seeds can share them. Default: seed.
    """

    mode: Literal["frozen", "chunks", "joint"] = "joint"
    head: str = "bilstm"
    rematerialise: bool = False
    seed: int | None = _within(None, 0, 2**31 - 1)
    batch: int = _within(8, 1, 65536)
    window: int = _within(16, 1, 4096)
    learning_rate: float = _within(2e-3, 0)


@dataclass(frozen=True)
class Hosts:
    """Several hosts that share one job. Each runs the same command, but for its index.

    Attributes:
        coordinator: HOST:PORT of host 0, or auto on a TPU pod or under Slurm or Open MPI.
        count: The number of hosts.
        index: This host's number, from 0.
    """

    coordinator: str | None = None
    count: int | None = _within(None, 1)
    index: int | None = _within(None, 0)


@dataclass(frozen=True)
class Config:
    """A training run.

    Attributes:
        workdir: The run's folder. Running the same command again resumes it.
        method: What to train.
        seed: Seed of the initial weights, the order of examples and the augmentation.
    """

    workdir: str | None = None
    method: Literal["msb_rnn"] = "msb_rnn"
    seed: int = _within(0, 0, 2**31 - 1)
    data: Data = Data()
    chunks: Chunks = Chunks()
    motion: Motion = Motion()
    model: Model = Model()
    augment: Augment = Augment()
    streams: StreamSchedule = StreamSchedule()
    temporal: Schedule = Schedule()
    hosts: Hosts = Hosts()

    def __post_init__(self) -> None:
        _check_limits(self, "")
        _check_part("model.backbone", self.model.backbone, BACKBONES)
        _check_part("model.head", self.model.head, HEADS)
        _check_part("streams.head", self.streams.head, HEADS)
        if not self.model.streams or len(set(self.model.streams)) < len(self.model.streams):
            raise InputError("model.streams must name at least one stream, and none twice.")
        if self.model.backbone == "small" and self.streams.mode == "frozen":
            raise InputError(
                "streams.mode=frozen needs a pretrained backbone: set model.backbone=resnet18."
            )
        pretrained = self.model.backbone in ("resnet18", "vgg16")
        if not pretrained and self.model.weights not in ("imagenet", "random"):
            raise InputError("model.weights needs model.backbone=resnet18 or vgg16.")
        if self.data.videos and self.data.features:
            raise InputError("Give data.videos or data.features, not both.")
        if self.data.features and self.model.fusion != "projection":
            raise InputError("data.features has no streams to fuse: set model.fusion=projection.")
        if self.data.boxes and self.motion.region:
            raise InputError("Give data.boxes or motion.region, not both.")
        if self.data.folds and (self.data.fold or 0) >= self.data.folds:
            raise InputError(f"data.fold must be from 0 to {self.data.folds - 1}.")
        for name, schedule in (("streams", self.streams), ("temporal", self.temporal)):
            if schedule.batch % schedule.accumulate:
                raise InputError(f"{name}.batch must be a multiple of {name}.accumulate.")
        if self.motion.region is not None:
            left, top, width, height = self.motion.region
            inside = left >= 0 and top >= 0 and max(left + width, top + height) <= 1 + 1e-9
            if not (inside and width > 0 and height > 0):
                raise InputError(
                    "motion.region must be [left, top, width, height] inside the frame, "
                    "as shares of it from 0 to 1."
                )


def changed(config: Config, **sections: dict[str, Any]) -> Config:
    """A copy with other values in some sections: `changed(config, model={"head": "tcn"})`."""
    parts = {name: dataclasses.replace(getattr(config, name), **v) for name, v in sections.items()}
    return dataclasses.replace(config, **parts)


def _check_part(key: str, name: str, built_in: tuple[str, ...]) -> None:
    if name not in built_in and not re.fullmatch(r"\w+(\.\w+)*[.:]\w+", name):
        raise InputError(f"{key} is {name!r}, but must be {', '.join(built_in)} or module:Class.")


@dataclass(frozen=True)
class Sampling:
    """`Chunks` with every choice made. Chunk n is centred on working frame n * stride."""

    fps: float
    stride: int
    span: int
    height: int
    width: int

    @classmethod
    def of(cls, config: Config) -> "Sampling":
        """The sampling of a config that has been resolved against its data."""
        return cls(**dataclasses.asdict(config.chunks))

    @property
    def stride_s(self) -> float:
        return self.stride / self.fps

    def frames_for(self, chunks: int) -> int:
        """Working frames that this many consecutive chunks see."""
        return (chunks - 1) * self.stride + 2 * self.span + 1
