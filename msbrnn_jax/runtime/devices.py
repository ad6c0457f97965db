"""Data parallelism over the devices. The only module that knows it is done with pmap."""

import logging
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from msbrnn_jax.config import Precision, TrainConfig
from msbrnn_jax.errors import InputError
from msbrnn_jax.runtime.threads import largest_divisor

log = logging.getLogger(__name__)

AXIS = "devices"


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def workers() -> list[Any]:
    """This host's devices that can work side by side. CPU devices all share the same cores."""
    return jax.local_devices()[: 1 if on_cpu() else None]


def own_rows(batch: int) -> range:
    """The examples of a global batch that this host reads."""
    share = batch // jax.process_count()
    return range(jax.process_index() * share, (jax.process_index() + 1) * share)


def _has_bfloat16() -> bool:
    """TPUs do, and NVIDIA's GPUs from Ampere on. Older ones, such as a T4, only emulate it."""
    capability = str(getattr(jax.local_devices()[0], "compute_capability", ""))
    return not on_cpu() and not re.fullmatch(r"[0-7]\.\d", capability)


def compute_dtype(precision: Precision) -> DTypeLike:
    """The type that the CNNs compute in here."""
    if precision == "auto":
        return jnp.bfloat16 if _has_bfloat16() else jnp.float32
    return jnp.dtype(precision).type


def matmul_precision(precision: str | None) -> AbstractContextManager:
    """`jax.default_matmul_precision`, but None leaves the caller's choice in force."""
    return jax.default_matmul_precision(precision) if precision else nullcontext()


def batch_map(function: Callable[..., Any], *arrays: jax.Array | None) -> Any:
    """Map over the first axis: in turn on a CPU, to stay in its cache, and at once elsewhere."""
    if on_cpu():
        return jax.lax.map(lambda row: function(*row), arrays)
    return jax.vmap(function)(*arrays)


def check_batch(name: str, schedule: TrainConfig) -> None:
    """Refuse a schedule whose batches the hosts cannot share evenly."""
    if (schedule.batch // schedule.accumulate) % (hosts := jax.process_count()):
        raise InputError(
            f"{name}.batch is {schedule.batch}, which {hosts} hosts cannot share: make it a "
            f"multiple of {jax.device_count() * schedule.accumulate}."
        )


class Replicas:
    """The devices that share a batch: as many as divide it evenly, so that none holds padding."""

    def __init__(self, batch: int) -> None:
        hosts, present = jax.process_count(), jax.device_count()
        assert batch % hosts == 0, "see check_batch"
        self._local = largest_divisor(batch // hosts, jax.local_device_count())
        self.devices = [
            device for host in range(hosts) for device in jax.local_devices(host)[: self._local]
        ]
        if len(self.devices) < present:
            log.warning(
                f"A batch of {batch} uses only {len(self.devices)} of {present} devices: make it a "
                f"multiple of {present} to use all."
            )

    def map(self, function: Callable[..., Any], donate: tuple[int, ...] = ()) -> Callable[..., Any]:
        """Run a function on every device, over the leading axis of its arguments."""
        return jax.pmap(function, AXIS, devices=self.devices, donate_argnums=donate)

    def split(self, batch: Any) -> Any:
        """Give each device its consecutive share of this host's part of a batch."""
        return jax.tree.map(lambda x: x.reshape(self._local, -1, *x.shape[1:]), batch)

    def copy(self, tree: Any) -> Any:
        """Give each device the same values. They move to the devices on first use."""
        return jax.tree.map(lambda x: np.broadcast_to(x, (self._local, *np.shape(x))), tree)

    @staticmethod
    def first(tree: Any) -> Any:
        """One device's copy of a result of `map`, on the host, safe from later donation."""
        return jax.tree.map(lambda x: np.array(x.addressable_data(0)).reshape(x.shape[1:]), tree)


def psum(tree: Any) -> Any:
    """The sum over devices, inside `Replicas.map`."""
    return jax.lax.psum(tree, AXIS)


def roll_examples(batch: Any) -> Any:
    """For each example, the one before it in the global batch, inside `Replicas.map`."""
    count = jax.lax.axis_size(AXIS)
    to_next = [(device, (device + 1) % count) for device in range(count)]

    def roll(rows: jax.Array) -> jax.Array:
        return jnp.concatenate([jax.lax.ppermute(rows[-1:], AXIS, to_next), rows[:-1]])

    return jax.tree.map(roll, batch)
