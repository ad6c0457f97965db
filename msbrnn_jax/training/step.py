"""One update. The same global batch gives the same update on any number of devices."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Float, Int

from msbrnn_jax.config import TrainConfig
from msbrnn_jax.models.cpu import fast_convolutions
from msbrnn_jax.models.types import Keys, Variables
from msbrnn_jax.runtime.devices import Replicas, own_rows, psum
from msbrnn_jax.segments import PADDING
from msbrnn_jax.training.augment import Examples, first_column
from msbrnn_jax.training.losses import Loss, Targets, cross_entropy

WARM_UP = 0.05
LARGEST_GRADIENT = 1.0


class State(NamedTuple):
    """All that an update changes."""

    variables: Variables
    optimiser: optax.OptState


class _Sums(NamedTuple):
    """Over the chunks that count. Dividing comes last, so that shares of any size add up."""

    loss: Any
    gradient: Any
    chunks: Any


class Objective(NamedTuple):
    """What is minimised.

    Attributes:
        network: Has a method `branch_logits(inputs, mask, train=, keys=)`, as `MSBRNN` and `Head`.
        loss: Gives each chunk's loss.
        augment: Changes a batch's inputs and targets, given a random key for each example.
    """

    network: nn.Module
    loss: Loss = cross_entropy
    augment: Callable[[Any, Targets, Keys], Examples] | None = None

    def summed_loss(
        self, params: Any, variables: Variables, inputs: Any, targets: Targets, keys: Keys
    ) -> tuple[Array, tuple[Variables, Array]]:
        """The loss of all annotated chunks; the variables, with new statistics; and their count."""
        examples = (
            self.augment(inputs, targets, keys) if self.augment else Examples(inputs, targets)
        )
        first_target = first_column(examples.targets)
        with fast_convolutions():
            logits, statistics = self.network.apply(
                variables | {"params": params},
                examples.inputs,
                first_target != PADDING,
                train=True,
                keys=keys,
                method="branch_logits",
                mutable="batch_stats",
                rngs={"dropout": keys[0]},  # Only for users' own networks.
            )
        annotated = first_target >= 0
        losses = self.loss(logits, examples.targets)
        if examples.blended is not None and examples.shares is not None:
            losses += examples.shares * (self.loss(logits, examples.blended) - losses)
        losses = jnp.where(annotated, losses, 0)
        return losses.sum(), (variables | dict(statistics), annotated.sum())


def count_steps(schedule: TrainConfig, windows_per_epoch: float) -> int:
    """The number of updates that a schedule takes."""
    by_epochs = math.ceil(schedule.epochs * windows_per_epoch / schedule.batch)
    return schedule.steps or max(by_epochs, schedule.min_steps)


def make_optimiser(schedule: TrainConfig, steps: int) -> optax.GradientTransformation:
    """AdamW on clipped gradients, with a warm-up and a cosine decay. Only matrices decay."""
    peak = schedule.learning_rate
    rate = optax.warmup_cosine_decay_schedule(peak / 100, peak, int(WARM_UP * steps), steps)

    def matrices(params: Any) -> Any:
        return jax.tree.map(lambda values: values.ndim > 1, params)

    adamw = optax.adamw(rate, weight_decay=schedule.weight_decay, mask=matrices)
    return optax.chain(optax.clip_by_global_norm(LARGEST_GRADIENT), adamw)


def update(
    objective: Objective,
    optimiser: optax.GradientTransformation,
    seed: int,
    state: State,
    batch: dict[str, Any],
    numbers: Int[Array, " batch"],
    *,
    parts: int = 1,
) -> tuple[State, Float[Array, ""]]:
    """Train on one device's share of a batch, inside `Replicas.map`.

    Args:
        objective: The network and its loss.
        optimiser: Turns gradients into updates.
        seed: Of dropout and augmentation.
        state: The variables and the optimiser's state.
        batch: "inputs" and "targets", with a row for each example.
        numbers: Counts the examples from the start of training. Their random keys come from it.
        parts: The share is worked through in this many parts, to need less memory.

    Returns:
        The next state, and the mean loss of the global batch.
    """
    params = state.variables["params"]

    def add_part(carry: tuple[Variables, _Sums], part: tuple) -> tuple[tuple, None]:
        variables, sums = carry
        inputs, targets, numbers = part
        keys = jax.vmap(lambda number: jax.random.fold_in(jax.random.key(seed), number))(numbers)
        with_gradient = jax.value_and_grad(objective.summed_loss, has_aux=True)
        (loss, (variables, chunks)), gradient = with_gradient(
            params, variables, inputs, targets, keys
        )
        return (variables, jax.tree.map(jnp.add, sums, _Sums(loss, gradient, chunks))), None

    examples = batch["inputs"], batch["targets"], numbers
    start = state.variables, _Sums(0.0, jax.tree.map(jnp.zeros_like, params), 0)
    if parts == 1:
        (variables, sums), _ = add_part(start, examples)
    else:
        # Taking every n-th example puts the same ones together on any number of devices.
        split = jax.tree.map(lambda x: x.reshape(-1, parts, *x.shape[1:]).swapaxes(0, 1), examples)
        (variables, sums), _ = jax.lax.scan(add_part, start, split)
    sums = psum(sums)
    chunks = jnp.maximum(sums.chunks, 1)
    gradient = jax.tree.map(lambda values: values / chunks, sums.gradient)
    updates, optimiser_state = optimiser.update(gradient, state.optimiser, params)
    variables = variables | {"params": optax.apply_updates(params, updates)}
    return State(variables, optimiser_state), sums.loss / chunks


class Trainer:
    """`update`, on all devices.

    Args:
        objective: The network and its loss.
        schedule: The batch size and the optimiser's settings.
        steps: The number of updates, which the learning rate decays over.
        seed: Of dropout and augmentation.
        prepare: Turns one window's inputs into the network's, on the device.
    """

    def __init__(
        self,
        objective: Objective,
        schedule: TrainConfig,
        steps: int,
        seed: int,
        prepare: Callable[[Any], Any] | None = None,
    ) -> None:
        self.replicas = Replicas(schedule.batch // schedule.accumulate)
        self._batch_size = schedule.batch
        self._optimiser = make_optimiser(schedule, steps)
        self._prepare = self.replicas.map(jax.vmap(prepare)) if prepare else None
        on_device = partial(update, objective, self._optimiser, seed, parts=schedule.accumulate)
        self._update = self.replicas.map(on_device, donate=(0,))

    def start(self, variables: Variables) -> State:
        """The state before the first update."""
        return State(variables, jax.jit(self._optimiser.init)(variables["params"]))

    def step(self, state: State, batch: dict[str, Any], step: int) -> tuple[State, Array]:
        """Take update number `step`, from 1. `state` has a copy per device, and is used up."""
        numbers = (step - 1) * self._batch_size + np.array(own_rows(self._batch_size))
        batch, numbers = self.replicas.split((batch, numbers))
        if self._prepare:
            batch["inputs"] = self._prepare(batch["inputs"])
        return self._update(state, batch, numbers)
