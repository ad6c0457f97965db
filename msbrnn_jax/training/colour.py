"""Leaving out the colour streams, unless they clearly help on validation.

From a few videos they tend to learn the place and the clothes, which validation videos from the
same days share and later ones do not. Motion carries over.
"""

import logging
from functools import partial

import jax
import numpy as np

from msbrnn_jax.config import replace_settings
from msbrnn_jax.data.dataset import Dataset
from msbrnn_jax.detection.scorer import HeadScorer
from msbrnn_jax.models.saved import SavedModel
from msbrnn_jax.models.streams import motion_columns
from msbrnn_jax.models.types import Variables
from msbrnn_jax.motion.views import is_motion
from msbrnn_jax.training.inputs.features import Features
from msbrnn_jax.training.validation import validator_for

log = logging.getLogger(__name__)


def colour_helps(model: SavedModel, dataset: Dataset, features: Features) -> bool:
    """Whether a model scores over a standard error better on validation than `without_colour`.

    Args:
        model: Its weights are the CNNs, and the head that they were trained with.
        dataset: With no validation labels, the answer is yes.
        features: Of the model's streams.
    """
    config = model.config
    joint = replace_settings(config, model={"head": config.streams.head})
    validator = validator_for(config, dataset, features, partial(HeadScorer, joint, model.classes))
    if validator is None:
        return True
    features.extract(dataset.split("validation"))
    head = model.weights["head"]
    kernel = _projection(head)
    blind_kernel = kernel * motion_columns(config.model.streams, len(kernel))[:, None]
    with_all, with_motion = map(validator.score, (head, _with_projection(head, blind_kernel)))
    helps = with_all - with_motion > validator.standard_error
    log.info(
        "Validation %s is %.1f with the colour streams and %.1f without, give or take %.1f, so %s.",
        validator.metric,
        with_all,
        with_motion,
        validator.standard_error,
        "the model keeps them" if helps else "the model leaves them out",
    )
    return helps


def without_colour(model: SavedModel) -> SavedModel:
    """A model of the motion streams, which scores as this one does when the others give zeros."""
    streams, head = model.config.model.streams, model.weights["head"]
    kept = tuple(filter(is_motion, streams))
    cnns = {
        collection: {stream: tree[stream] for stream in kept if stream in tree}
        for collection, tree in model.weights["streams"].items()
    }
    kernel = _projection(head)
    head = _with_projection(head, kernel[motion_columns(streams, len(kernel))])
    config = replace_settings(model.config, model={"streams": kept})
    return model._replace(config=config, weights={"streams": cnns, "head": head})


def _projection(head: Variables) -> np.ndarray:
    return head["params"]["projections_0"]["kernel"]


def _with_projection(head: Variables, kernel: np.ndarray) -> Variables:
    copy = jax.tree.map(lambda array: array, head)
    copy["params"]["projections_0"]["kernel"] = kernel
    return copy
