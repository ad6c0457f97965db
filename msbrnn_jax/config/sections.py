"""The settings of the data, of MSB-RNN and of training."""

from dataclasses import dataclass
from typing import Literal, get_args

from msbrnn_jax.config.limits import bounded, check_limits

Stream = Literal["frame_rgb", "box_rgb", "frame_motion", "box_motion"]
FlowPreset = Literal["default", "accurate"]
Encoding = Literal["pixel_trajectories", "flow_stacking", "trajectory_stacking"]
Direction = Literal["bidirectional", "forward"]
Precision = Literal["auto", "float32", "bfloat16"]

STREAMS: tuple[Stream, ...] = get_args(Stream)
ENCODINGS: tuple[Encoding, ...] = get_args(Encoding)
DIRECTIONS: tuple[Direction, ...] = get_args(Direction)
BACKBONES = ("small", "resnet18", "vgg16", "histograms")
PRETRAINED = ("resnet18", "vgg16")
LSTM_HEADS = ("forward_lstm", "backward_lstm", "bilstm", "bilstm_tcn")
HEADS = ("none", *LSTM_HEADS, "tcn", "max_pool")
REGION_RULE = "[left, top, width, height] inside the frame, as shares of it from 0 to 1"


def is_inside_frame(box: tuple[float, float, float, float]) -> bool:
    """Whether a box follows `REGION_RULE`."""
    left, top, width, height = box
    inside = left >= 0 and top >= 0 and max(left + width, top + height) <= 1 + 1e-9
    return inside and width > 0 and height > 0


@dataclass(frozen=True)
class LabelOptions:
    """How label files are read.

    Attributes:
        fps: Rate of what has no clock: features, folders of frames, video streams with no timing,
            and frame numbers that have no video.
        first_frame: The number that a table's frame columns give to a video's first frame.
        tiers: The ELAN tiers, VIA attributes or BORIS observations to read.
        subjects: The subjects whose actions are read.
        rename: New names for classes, as {old: new}. Classes with the same new name merge.
        drop: Classes that become background.
        columns: What a table calls its columns, as {start: t0, label: verb}.
    """

    fps: float | None = bounded(None, 0.01, 1000)
    first_frame: int = bounded(0, 0, 1)
    tiers: tuple[str, ...] = ()
    subjects: tuple[str, ...] = ()
    rename: dict[str, str] | None = None
    drop: tuple[str, ...] = ()
    columns: dict[str, str] | None = None

    def __post_init__(self) -> None:
        check_limits(self, "data.")


@dataclass(frozen=True)
class DataConfig(LabelOptions):
    """The videos and their labels.

    Attributes:
        videos: Folder of videos. Sub-folders are searched too.
        features: In place of videos: a folder of .npy features, or one in the MS-TCN layout.
        images: In place of videos, for method=themes: a folder of images.
        labels: Label file, or a folder of them. Default: the MS-TCN layout's, or a folder a class.
        boxes: Your own boxes in place of the tracker: a table, or a folder of MOT text files.
        actoms: For method=actoms: a table of video,label,actom1,actom2,... in seconds.
        group: The label table's column, such as the subject, whose videos stay in one split.
            Default: the column named group, or else subject, if there is one.
        after_last_label: What the rest of each video is. Default: background, unless the labels
            plainly stop early; then you are asked.
        tolerance: Seconds by which a point event may be missed. Default: chosen from the labels.
        folds: Cross-validate over this many folds, in place of any split column.
        fold: The fold to test on, from 0. Default: each in turn. In the MS-TCN layout, the split.
        validation_fraction: Share of training videos set aside when no split is named validation.
        test_fraction: Share of training videos set aside when no split is named test.
        cache: Folder for clips and features. Default: $MSBRNN_CACHE, or the user's cache folder.
        memory_gb: Most memory that training may fill with views or features, to reuse them.
    """

    videos: str | None = None
    features: str | None = None
    images: str | None = None
    labels: str | None = None
    boxes: str | None = None
    actoms: str | None = None
    group: str | None = None
    after_last_label: Literal["background", "not_annotated"] | None = None
    tolerance: float | None = bounded(None, 1e-6)
    folds: int | None = bounded(None, 2, 1000)
    fold: int | None = bounded(None, 0, 1000)
    validation_fraction: float = bounded(0.15, 0, 0.9)
    test_fraction: float = bounded(0.0, 0, 0.9)
    cache: str | None = None
    memory_gb: float = bounded(4.0, 0)


@dataclass(frozen=True)
class ChunkConfig:
    """How a video is sampled and cut.

    Attributes:
        fps: Working frame rate. Default: chosen from the labels. Features keep their own.
        stride: Working frames from one prediction to the next. Default: chosen from the labels.
        span: A chunk sees this many working frames on each side of its centre.
        height: Working frame height in pixels.
        width: Working frame width in pixels. Default: from the videos' median aspect ratio.
    """

    fps: float | None = bounded(None, 0.01, 1000)
    stride: int | None = bounded(None, 1, 256)
    span: int = bounded(3, 1, 32)
    height: int = bounded(144, 16, 2160)
    width: int | None = bounded(None, 16, 4096)


@dataclass(frozen=True)
class MotionConfig:
    """Optical flow, its encoding, and the tracker.

    Attributes:
        flow: Flow preset. default solves at half the working size, accurate at the whole.
        encoding: Total displacements from one frame; flows as they are; or flows along each path.
        direction: Follow motion both ways from the central frame, or forward from the first.
        subtract_mean: Take each flow's mean vector from it, to offset a moving camera.
        box_size: Side of the tracker's square box, as a share of the frame's shorter side.
            Default: 0.5, or a fixed region if the labelled actions stay in one place.
        memory_s: Seconds after which motion has lost 63 per cent of its pull on the box.
        region: Fixed box in place of the tracker: [left, top, width, height], each from 0 to 1.
    """

    flow: FlowPreset = "default"
    encoding: Encoding = "pixel_trajectories"
    direction: Direction = "bidirectional"
    subtract_mean: bool = False
    box_size: float | None = bounded(None, 0.05, 1)
    memory_s: float = bounded(1.0, 0.001)
    region: tuple[float, float, float, float] | None = None


@dataclass(frozen=True)
class ModelConfig:
    """The networks.

    Attributes:
        backbone: The CNN of each stream: small, resnet18, vgg16, or your own as module:Class.
            histograms is HOG and its like for flow, and is not trained.
        weights: Starting weights: imagenet, random, a hub name, or a .safetensors file. Only
            resnet18 and vgg16 load any; small and your own start from random ones.
        image_size: Side of each view in pixels.
        streams: The views that the model looks at.
        projection: Values that the joined features are projected to.
        fusion: projection joins the streams' features. mean and svm give each stream a head of
            its own, and join their predictions.
        head: none, forward_lstm, backward_lstm, bilstm, tcn, bilstm_tcn (the mean of both),
            max_pool (for trimmed clips), or your own as module:Class.
        hidden: LSTM units in each direction, or the TCN's channels.
        tcn_stages: Stages of the TCN. Each refines the predictions of the one before.
        tcn_layers: Layers in each stage of the TCN. Each doubles the dilation.
        outputs: exclusive gives one class at a time, independent lets classes overlap, and clip
            gives one class for a whole video. Default: chosen from the labels.
        decoding: fitted finds actions with the help of each class's usual length. runs takes runs
            of chunks as they are, as in the paper.
        pooling: What a chunk of your own features is: the statistics (mean and standard deviation)
            of its rows, or the nearest row.
        precision: Arithmetic of the CNNs. auto is bfloat16 on accelerators and float32 on CPUs.
    """

    backbone: str = "small"
    weights: str = "imagenet"
    image_size: int = bounded(48, 32, 1024)
    streams: tuple[Stream, ...] = STREAMS
    projection: int = bounded(200, 1, 16384)
    fusion: Literal["projection", "mean", "svm"] = "projection"
    head: str = "bilstm"
    hidden: int = bounded(60, 1, 4096)
    tcn_stages: int = bounded(3, 1, 16)
    tcn_layers: int = bounded(6, 1, 16)
    outputs: Literal["auto", "exclusive", "independent", "clip"] = "auto"
    decoding: Literal["fitted", "runs"] = "fitted"
    pooling: Literal["statistics", "nearest"] = "statistics"
    precision: Precision = "auto"


@dataclass(frozen=True)
class AugmentConfig:
    """Random changes to the inputs in training. Each is drawn once for a window.

    Attributes:
        shift: Largest shift, as a share of the view's side.
        zoom: Largest relative change of size.
        rotate: Largest turn, in degrees. 180 suits a camera that looks straight down.
        stretch: Largest relative change of pace, by skipping or repeating chunks.
        mix: Largest share of another window that is blended in, with its targets (mixup).
        colour: Largest relative change of brightness and contrast.
        speed: Largest relative change of the length of motion vectors.
        flip: Mirror half of the windows. This swaps left and right actions.
        features: Typical shift of each of your own features, in its standard deviations. Its
            gain changes by half as much.
    """

    shift: float = bounded(0.08, 0, 0.5)
    zoom: float = bounded(0.0, 0, 1)
    rotate: float = bounded(0.0, 0, 180)
    stretch: float = bounded(0.0, 0, 1)
    mix: float = bounded(0.0, 0, 0.5)
    colour: float = bounded(0.2, 0, 1)
    speed: float = bounded(0.2, 0, 1)
    flip: bool = False
    features: float = bounded(0.25, 0, 2)


@dataclass(frozen=True)
class TrainConfig:
    """Training of the projection and the head on fixed features.

    Attributes:
        epochs: Passes over the training videos. Small data sets get more, to reach min_steps.
        min_steps: Fewest updates.
        steps: Exact number of updates, in place of epochs and min_steps.
        batch: Windows in each update, over all devices.
        accumulate: Parts that each batch is worked through in, to need less memory.
        window: Chunks in a window.
        balance: Windows that hold a rare class are repeated, until each class is in about this
            share of them over the number of classes. 0 repeats none.
        learning_rate: Peak rate of AdamW, after a linear warm-up and before a cosine decay.
        weight_decay: Decoupled decay of the weight matrices.
        dropout: Share of values dropped before and after the projection.
        smoothing: Weight of the loss on changes between chunks. Default: 0.15 for the TCN, else 0.
        checkpoint_s: Seconds between checkpoints.
    """

    epochs: float = bounded(20.0, 0)
    min_steps: int = bounded(300, 1)
    steps: int | None = bounded(None, 1)
    batch: int = bounded(16, 1, 65536)
    accumulate: int = bounded(1, 1, 65536)
    window: int = bounded(64, 1, 4096)
    balance: float = bounded(0.5, 0, 1)
    learning_rate: float = bounded(1e-3, 0)
    weight_decay: float = bounded(0.05, 0)
    dropout: float = bounded(0.3, 0, 0.95)
    smoothing: float | None = bounded(None, 0)
    checkpoint_s: float = bounded(60.0, 0)


@dataclass(frozen=True)
class StreamTrainConfig(TrainConfig):
    """Training of the CNNs.

    Attributes:
        mode: frozen keeps the starting weights, chunks trains each stream alone on chunk labels,
            and joint trains all of them with a head.
        head: The head that they train with in joint mode. It need not be model.head.
        colour_dropout: Share of windows in which that head gets nothing from the colour streams.
            Above 0, the model keeps those streams only if they clearly help on validation.
        rematerialise: Compute activations again in the backward pass, to need less memory.
        seed: Their own seed, so that runs with different seeds can share them. Default: seed.
    """

    mode: Literal["frozen", "chunks", "joint"] = "joint"
    head: str = "bilstm"
    colour_dropout: float = bounded(0.0, 0, 0.95)
    rematerialise: bool = False
    seed: int | None = bounded(None, 0, 2**31 - 1)
    batch: int = bounded(8, 1, 65536)
    window: int = bounded(16, 1, 4096)
    learning_rate: float = bounded(2e-3, 0)


@dataclass(frozen=True)
class HostsConfig:
    """Several hosts that share one job. Each runs the same command, but for its index.

    Attributes:
        coordinator: HOST:PORT of host 0, or auto on a TPU pod or under Slurm or Open MPI.
        count: The number of hosts.
        index: This host's number, from 0.
    """

    coordinator: str | None = None
    count: int | None = bounded(None, 1)
    index: int | None = bounded(None, 0)
