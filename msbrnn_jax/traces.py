"""Keeping traced functions between processes.

JAX's compilation cache is keyed by the traced program, so a new process still spends a second or
two tracing the flow and the networks. This keeps the traces in the same folder, if there is one.
"""

import contextlib
import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import flax
import jax

from msbrnn_jax.formats.files import atomically

R = TypeVar("R")


@functools.cache
def _code_version() -> bytes:
    sources = (path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    versions = f"{jax.__version__} {flax.__version__} {jax.default_backend()}"
    return hashlib.sha256(b"".join(sources) + versions.encode()).digest()


@functools.cache
def jit_kept(function: Callable[..., R], *settings: Any) -> Callable[..., R]:
    """`jax.jit` of a function whose last arguments are fixed. Their `repr` must say all of them."""
    folder = jax.config.values["jax_compilation_cache_dir"]

    def through_the_folder(*arguments: Any) -> R:
        shapes = jax.tree.map(lambda array: f"{array.dtype}{array.shape}", arguments)
        modes = [
            jax.config.values[f"jax_{key}"] for key in ("enable_x64", "default_matmul_precision")
        ]
        name = repr((function.__name__, settings, shapes, modes))
        path = Path(folder, "traces", hashlib.sha256(_code_version() + name.encode()).hexdigest())
        if path.exists():
            kept = bytearray(path.read_bytes())
        else:
            kept = jax.export.export(traced)(*arguments).serialize()
            with contextlib.suppress(OSError), atomically(path) as draft:
                draft.write_bytes(kept)
        return jax.export.deserialize(kept).call(*arguments)

    traced = jax.jit(lambda *arguments: function(*arguments, *settings))
    # A user's own network may have been edited since, and its code is not in the key.
    own_code = re.search(r"(backbone|head)='[^']*[.:]", repr(settings))
    return (
        jax.jit(through_the_folder) if folder and "://" not in folder and not own_code else traced
    )
