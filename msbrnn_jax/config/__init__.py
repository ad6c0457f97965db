"""Every setting, with its default and its limits."""

from msbrnn_jax.config.methods import Actoms, Actors, Points, Similarity, Words
from msbrnn_jax.config.run import Config, Sampling, changed
from msbrnn_jax.config.sections import (
    BACKBONES,
    HEADS,
    Augment,
    Chunks,
    Data,
    FlowPreset,
    Hosts,
    Model,
    Motion,
    Precision,
    Reading,
    Schedule,
    StreamSchedule,
)

__all__ = [
    "BACKBONES",
    "HEADS",
    "Actoms",
    "Actors",
    "Augment",
    "Chunks",
    "Config",
    "Data",
    "FlowPreset",
    "Hosts",
    "Model",
    "Motion",
    "Points",
    "Precision",
    "Reading",
    "Sampling",
    "Schedule",
    "Similarity",
    "StreamSchedule",
    "Words",
    "changed",
]
