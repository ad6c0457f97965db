"""One update. The same global batch gives the same update on any number of devices."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
import optax
from jax import Array
from jaxtyping import Float, Int

from msbrnn_jax.config import Schedule
from msbrnn_jax.devices import Replicas, total
from msbrnn_jax.models.weights import Variables
from msbrnn_jax.training.objectives import summed_loss

WARM_UP = 0.05
LARGEST_GRADIENT = 1.0


class State(NamedTuple):
    variables: Variables
    optimiser: Any


def count_steps(schedule: Schedule, windows_per_epoch: float) -> int:
    by_epochs = math.ceil(schedule.epochs * windows_per_epoch / schedule.batch)
    return schedule.steps or max(by_epochs, schedule.min_steps)


def make_optimiser(schedule: Schedule, steps: int) -> optax.GradientTransformation:
    peak = schedule.learning_rate
    rate = optax.warmup_cosine_decay_schedule(peak / 100, peak, int(WARM_UP * steps), steps)

    def matrices(params: Any) -> Any:
        return jax.tree.map(lambda values: values.ndim > 1, params)

    adamw = optax.adamw(rate, weight_decay=schedule.weight_decay, mask=matrices)
    return optax.chain(optax.clip_by_global_norm(LARGEST_GRADIENT), adamw)


def update(
    network: nn.Module,
    optimiser: optax.GradientTransformation,
    seed: int,
    state: State,
    batch: dict[str, Any],
    numbers: Int[Array, " batch"],
) -> tuple[State, Float[Array, ""]]:
    """Train on one device's share of a batch, inside `Replicas.map`.

    `numbers` counts the examples from the start of training, and their random keys come from it.
    """
    keys = jax.vmap(lambda number: jax.random.fold_in(jax.random.key(seed), number))(numbers)
    real = batch["targets"] >= 0

    def loss(params: Any) -> tuple[Array, Variables]:
        variables = state.variables | {"params": params}
        logits, statistics = network.apply(
            variables, batch["inputs"], real, keys, mutable="batch_stats"
        )
        return summed_loss(logits, batch["targets"], real), dict(statistics)

    params = state.variables["params"]
    (summed, statistics), gradient = jax.value_and_grad(loss, has_aux=True)(params)
    summed, gradient, count = total((summed, gradient, real.sum()))
    gradient = jax.tree.map(lambda values: values / count, gradient)
    change, optimiser_state = optimiser.update(gradient, state.optimiser, params)
    variables = state.variables | statistics | {"params": optax.apply_updates(params, change)}
    return State(variables, optimiser_state), summed / count


class Trainer:
    """`update`, on all devices. `prepare` turns one window's inputs into the network's, there."""

    def __init__(
        self,
        network: nn.Module,
        schedule: Schedule,
        steps: int,
        seed: int,
        prepare: Callable[[Any], Any] | None = None,
    ) -> None:
        self.replicas, self._size = Replicas(schedule.batch), schedule.batch
        self._optimiser = make_optimiser(schedule, steps)
        self._prepare = prepare and self.replicas.map(jax.vmap(prepare))
        self._update = self.replicas.map(partial(update, network, self._optimiser, seed), (0,))

    def start(self, variables: Variables) -> State:
        return State(variables, jax.jit(self._optimiser.init)(variables["params"]))

    def step(self, state: State, batch: dict[str, Any], step: int) -> tuple[State, Array]:
        """Take update number `step`, from 1. `state` has a copy per device, and is used up."""
        numbers = np.arange((step - 1) * self._size, step * self._size)
        batch, numbers = self.replicas.split((batch, numbers))
        if self._prepare:
            batch["inputs"] = self._prepare(batch["inputs"])
        return self._update(state, batch, numbers)
