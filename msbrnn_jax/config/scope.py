"""Where each setting has an effect, and the refusal of those that a user changed in vain."""

from collections import defaultdict
from collections.abc import Mapping

from msbrnn_jax.config import conditions as on
from msbrnn_jax.config.run import Config
from msbrnn_jax.config.sections import BACKBONES, LSTM_HEADS, PRETRAINED
from msbrnn_jax.errors import InputError

# These say where work is kept. Any run accepts them, so one script can pass them to every config.
OPERATIONAL = ("data.cache", "data.memory_gb", "streams.checkpoint_s", "temporal.checkpoint_s")

_HEAD_TRAINS = (on.TRAIN, on.NETWORK)

# A setting has an effect if all of its conditions hold. The first that fails is the reason given.
SCOPE: dict[str, tuple[on.Condition, ...]] = {
    **dict.fromkeys(OPERATIONAL, ()),
    "workdir": (on.TRAIN,),
    "method": (on.TRAIN,),
    "seed": (on.RANDOM_AT_ALL,),
    # The data.
    "data.videos": (on.TRAIN,),
    "data.features": (on.TRAIN,),
    "data.images": (on.TRAIN, on.THEMES),
    "data.labels": (on.TRAIN,),
    "data.boxes": (on.TRAIN, on.VIDEOS, on.BOX_STREAM),
    "data.actoms": (on.TRAIN, on.ACTOMS),
    "data.fps": (on.OVER_TIME, on.RATE_NEEDED),
    "data.first_frame": (on.TRAIN, on.FRAME_COLUMNS),
    "data.tiers": (on.TRAIN, on.LABEL_FILES),
    "data.subjects": (on.TRAIN, on.LABEL_FILES),
    "data.columns": (on.TRAIN, on.TABLES),
    "data.rename": (on.TRAIN,),
    "data.drop": (on.TRAIN,),
    "data.after_last_label": (on.TRAIN, on.TIMED_LABELS),
    "data.tolerance": (on.TRAIN, on.POINT_EVENTS),
    "data.group": (on.TRAIN,),
    "data.folds": (on.TRAIN,),
    "data.fold": (on.TRAIN, on.FOLDS),
    "data.validation_fraction": (on.TRAIN, on.unnamed("validation")),
    "data.test_fraction": (on.TRAIN, on.NO_FOLDS, on.unnamed("test")),
    # From frames to views.
    "chunks.fps": (on.OVER_TIME, on.RESAMPLED),
    "chunks.stride": (on.OVER_TIME,),
    "chunks.span": (on.VIDEOS, on.MOTION_STREAM),
    "chunks.height": (on.PIXELS,),
    "chunks.width": (on.PIXELS,),
    "motion.flow": (on.VIDEOS, on.FLOW),
    "motion.subtract_mean": (on.VIDEOS, on.FLOW),
    "motion.direction": (on.VIDEOS, on.MOTION_OR_TRACKER),
    "motion.encoding": (on.VIDEOS, on.MOTION_STREAM, on.SEVERAL_STEPS),
    "motion.box_size": (on.VIDEOS, *on.TRACKER),
    "motion.memory_s": (on.VIDEOS, *on.TRACKER),
    "motion.region": (on.VIDEOS, on.BOX_STREAM, on.NO_GIVEN_BOXES),
    # The networks.
    "model.backbone": (on.VIDEOS,),
    "model.weights": (on.VIDEOS, on.CNN, on.LOADABLE),
    "model.precision": (on.VIDEOS,),
    "model.image_size": (on.VIDEOS,),
    "model.streams": (on.VIDEOS,),
    "model.fusion": (on.TRAIN, on.MSB_RNN, on.VIDEOS),
    "model.projection": _HEAD_TRAINS,
    "model.head": (on.TRAIN, on.MSB_RNN),
    "model.hidden": (*_HEAD_TRAINS, on.head_takes("hidden", *LSTM_HEADS, "tcn")),
    "model.tcn_stages": (on.TRAIN, on.MSB_RNN, on.head_takes("stages", "tcn")),
    "model.tcn_layers": (on.TRAIN, on.MSB_RNN, on.head_takes("layers", "tcn", "bilstm_tcn")),
    "model.outputs": (on.TRAIN,),
    "model.decoding": (on.TRAIN, on.MSB_RNN, on.TIMED_LABELS),
    "model.pooling": (on.TRAIN, on.MSB_RNN, on.FEATURES, on.SEVERAL_ROWS),
    # Training the CNNs.
    "augment.shift": on.CNNS_TRAIN,
    "augment.zoom": on.CNNS_TRAIN,
    "augment.rotate": on.CNNS_TRAIN,
    "augment.stretch": on.CNNS_TRAIN,
    "augment.mix": on.CNNS_TRAIN,
    "augment.flip": on.CNNS_TRAIN,
    "augment.colour": (*on.CNNS_TRAIN, on.RGB_STREAM),
    "augment.speed": (*on.CNNS_TRAIN, on.MOTION_STREAM),
    "streams.mode": (on.TRAIN, on.VIDEOS),
    "streams.seed": (on.TRAIN, on.MSB_RNN, on.VIDEOS, on.RANDOM_STREAMS),
    "streams.head": (*on.CNNS_TRAIN, on.JOINT),
    "streams.colour_dropout": (
        *on.CNNS_TRAIN,
        on.JOINT,
        on.JOINED_FEATURES,
        on.RGB_STREAM,
        on.MOTION_STREAM,
    ),
    "streams.rematerialise": (*on.CNNS_TRAIN, on.REMATERIALISES),
    "streams.epochs": (*on.CNNS_TRAIN, on.steps_open("streams")),
    "streams.min_steps": (*on.CNNS_TRAIN, on.steps_open("streams")),
    "streams.steps": on.CNNS_TRAIN,
    "streams.batch": on.CNNS_TRAIN,
    "streams.accumulate": on.CNNS_TRAIN,
    "streams.window": on.CNNS_TRAIN,
    "streams.balance": on.CNNS_TRAIN,
    "streams.learning_rate": on.CNNS_TRAIN,
    "streams.weight_decay": on.CNNS_TRAIN,
    "streams.dropout": on.CNNS_TRAIN,
    "streams.smoothing": (*on.CNNS_TRAIN, on.changes_in_window("streams")),
    # Training the head.
    "augment.features": (on.TRAIN, on.MSB_RNN, on.FEATURES),
    "temporal.epochs": (*_HEAD_TRAINS, on.steps_open("temporal")),
    "temporal.min_steps": (*_HEAD_TRAINS, on.steps_open("temporal")),
    "temporal.steps": _HEAD_TRAINS,
    "temporal.batch": _HEAD_TRAINS,
    "temporal.accumulate": _HEAD_TRAINS,
    "temporal.window": _HEAD_TRAINS,
    "temporal.balance": (on.TRAIN, on.MSB_RNN),
    "temporal.learning_rate": _HEAD_TRAINS,
    "temporal.weight_decay": _HEAD_TRAINS,
    "temporal.dropout": _HEAD_TRAINS,
    "temporal.smoothing": (on.TRAIN, on.MSB_RNN, on.changes_in_window("temporal")),
    # Points, and the companion methods.
    "points.dimensions": (on.DESCRIBED, on.POSES),
    "points.origin": (on.DESCRIBED, on.POINTS),
    "points.parts": (on.DESCRIBED, on.POSES, on.POINTS),
    "points.velocity_rows": (on.DESCRIBED, on.POSES, on.VELOCITIES, on.POINTS),
    "words.count": (on.TRAIN, on.WORDS),
    "words.strips": (on.WORDS, on.VECTORS),
    "words.classifier": (on.TRAIN, on.BAGS),
    "words.cost": (on.TRAIN, on.WORDS, on.SVM),
    "words.themes": (on.TRAIN, on.BAGS, on.THEME_MODEL),
    "words.patch": (on.TRAIN, on.THEMES, on.IMAGES),
    "actoms.model": (on.TRAIN, on.ACTOMS),
    "actoms.count": (on.TRAIN, on.ACTOMS),
    "actoms.overlap": (on.TRAIN, on.ACTOMS, on.ACTOM_CELLS),
    "actoms.peakiness": (on.TRAIN, on.ACTOMS, on.ACTOM_CELLS),
    "actoms.candidates": (on.TRAIN, on.ACTOMS),
    "actoms.step": (on.TRAIN, on.ACTOMS),
    "actoms.negatives": (on.TRAIN, on.ACTOMS),
    "actors.attention": (on.TRAIN, on.KEY_ACTORS),
    "actors.temperature": (on.TRAIN, on.KEY_ACTORS, on.ATTENTION),
    "similarity.radii": (on.SELF_SIMILARITY,),
    "similarity.joined": (on.TRAIN, on.SELF_SIMILARITY, on.SEVERAL_MATRICES),
    # The machines.
    "hosts.coordinator": (on.TRAIN,),
    "hosts.count": (on.TRAIN,),
    "hosts.index": (on.TRAIN,),
}


def why_unused(key: str, config: Config) -> str | None:
    """Why a setting, by its dotted name, cannot affect a run; or None if it can."""
    failed = (condition for condition in SCOPE[key] if not condition.holds(config))
    return next((condition.otherwise.format(c=config) for condition in failed), None)


def applies(key: str, config: Config) -> bool:
    """Whether a setting can affect a run. All is known once `config` is resolved on its data.

    >>> applies("model.tcn_layers", Config())
    False
    """
    return why_unused(key, config) is None


def refuse_unused(reasons: Mapping[str, str | None]) -> None:
    """Raise one error for all the settings, by dotted name, that have a reason to be unused."""
    by_reason = defaultdict(list)
    for key, reason in sorted(reasons.items()):
        if reason:
            by_reason[reason].append(key)
    if by_reason:
        sentences = [
            f"{', '.join(keys)} would have no effect, because {reason}."
            for reason, keys in by_reason.items()
        ]
        count = sum(map(len, by_reason.values()))
        raise InputError(f"{' '.join(sentences)} Leave {'it' if count == 1 else 'them'} out.")


def check_settings(config: Config) -> None:
    """Refuse what the user changed to no effect, and CNNs that would stay random unasked."""
    refuse_unused({key: why_unused(key, config) for key in config.context.user_set})
    model = config.model
    stays_as_it_starts = config.streams.mode == "frozen" or config.context.syncing
    if not (stays_as_it_starts and applies("model.backbone", config)):
        return
    if model.backbone == "small":
        raise InputError(
            "Frozen streams need a pretrained backbone: set model.backbone to "
            f"{', '.join(PRETRAINED)} or histograms."
        )
    if model.backbone not in BACKBONES and model.weights != "random":
        raise InputError(
            f"{model.backbone} has no pretrained weights, so frozen it would give random features: "
            "train it with streams.mode=joint, or ask for that with model.weights=random."
        )
