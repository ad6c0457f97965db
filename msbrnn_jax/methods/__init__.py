"""The methods. Each says how footage becomes vectors, how it is trained, and how it scores them."""

import importlib
from typing import TYPE_CHECKING

from msbrnn_jax.config import Config

if TYPE_CHECKING:
    from msbrnn_jax.methods.base import Method


def method_of(config: Config) -> "Method":
    """Only the module of the method that is used gets imported."""
    return importlib.import_module(f"{__name__}.{config.method}").METHOD
