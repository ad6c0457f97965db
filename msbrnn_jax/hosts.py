"""Sharing work among the hosts of a job. With one host, each function just does the work.

Every host must make the same calls in the same order. They meet through the coordinator's
key-value store, not through collectives, which give up on a host that is minutes behind.
"""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import jax
from flax import serialization
from jax._src.distributed import global_state

from msbrnn_jax.config import Hosts
from msbrnn_jax.errors import InputError
from msbrnn_jax.signals import termination_raised

T = TypeVar("T")
R = TypeVar("R")

PATIENCE_MS = 7 * 24 * 3600 * 1000  # A host that dies is noticed long before, by its heartbeat.
_meetings = itertools.count()


def join(hosts: Hosts) -> None:
    """Connect to the other hosts, if there are any. Call it before anything else uses JAX."""
    if jax.distributed.is_initialized() or hosts == Hosts():
        return
    if hosts.coordinator == "auto":
        arguments: dict[str, Any] = {}
    elif hosts.coordinator and hosts.count and hosts.index in range(hosts.count):
        arguments = {
            "coordinator_address": hosts.coordinator,
            "num_processes": hosts.count,
            "process_id": hosts.index,
            "cluster_detection_method": "deactivate",
        }
        if hosts.coordinator.startswith(("127.", "localhost:")):
            arguments["coordinator_bind_address"] = hosts.coordinator
    else:
        raise InputError(
            "Give hosts.coordinator=auto, or hosts.coordinator=HOST:PORT with hosts.count and a "
            "hosts.index below it."
        )
    try:
        jax.distributed.initialize(**arguments, shutdown_timeout_seconds=30)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"The hosts could not be joined: {error}") from None


@contextmanager
def joined(hosts: Hosts) -> Iterator[bool]:
    """`join` for a command. It yields whether this host is the one that reports."""
    join(hosts)
    if not leading():
        logging.getLogger("msbrnn_jax").setLevel(logging.ERROR)
    with termination_raised():  # Joining puts JAX's own handler in place of ours.
        yield leading()
    gathered(lambda: None)


def leading() -> bool:
    """Whether this is the host that writes what all would write alike."""
    return jax.process_index() == 0


def gathered(work: Callable[[], R]) -> list[R]:
    """Every host's result: lists, dicts, arrays and plain values. If one fails, all do."""
    if jax.process_count() == 1:
        return [work()]
    try:
        outcome: dict[str, Any] = {"result": work()}
    except (InputError, OSError) as error:
        outcome = {"error": str(error)}
    client, meeting = global_state.client, f"msbrnn/{next(_meetings)}"
    assert client is not None
    mine = serialization.msgpack_serialize(outcome)
    client.key_value_set_bytes(f"{meeting}/{jax.process_index()}", mine)
    outcomes = [
        serialization.msgpack_restore(
            client.blocking_key_value_get_bytes(f"{meeting}/{host}", PATIENCE_MS)
        )
        for host in range(jax.process_count())
    ]
    for outcome in outcomes:
        if "error" in outcome:
            raise InputError(outcome["error"])
    return [outcome["result"] for outcome in outcomes]


def once(work: Callable[[], R]) -> R:
    """The leading host does the work, and all get its result. So all agree on what files exist."""
    results: list[Any] = gathered(lambda: work() if leading() else None)
    return results[0]


def shared(items: Sequence[T], work: Callable[[Sequence[T]], Iterable[R]]) -> list[R]:
    """A result for each item, in order. Each host gives `work` its own share, which may be none."""
    count = jax.process_count()
    shares = gathered(lambda: list(work(items[jax.process_index() :: count])))
    return [shares[number % count][number // count] for number in range(len(items))]
