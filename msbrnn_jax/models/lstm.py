"""An LSTM that keeps all but one matrix product out of its loop over time, in both passes."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

Gates = Float[Array, "time batch gates"]
Recurrent = Float[Array, "hidden gates"]
Real = Bool[Array, "time batch"]
Outputs = Float[Array, "time batch hidden"]
Pair = tuple[Array, Array]


def cell(gates: Array, memory: Array, real: Array) -> Pair:
    """The next memory and output. Padding clears both."""
    enter, forget, candidate, show = jnp.split(gates, 4, -1)
    memory = jax.nn.sigmoid(forget + 1) * memory + jax.nn.sigmoid(enter) * jnp.tanh(candidate)
    memory = jnp.where(real[:, None], memory, 0)
    return memory, jax.nn.sigmoid(show) * jnp.tanh(memory)


def _forward(
    drive: Gates, recurrent: Recurrent, real: Real, reverse: bool
) -> tuple[Outputs, tuple]:
    def step(state: Pair, now: Pair) -> tuple[Pair, tuple]:
        gates = now[0] + state[1] @ recurrent
        memory, output = cell(gates, state[0], now[1])
        return (memory, output), (output, gates, *state)

    rest = jnp.zeros_like(drive[0, :, : len(recurrent)])
    outputs, *history = lax.scan(step, (rest, rest), (drive, real), reverse=reverse)[1]
    return outputs, (recurrent, real, *history)


def _backward(reverse: bool, saved: tuple, slopes: Outputs) -> tuple[Gates, Recurrent, None]:
    recurrent, real, gates, memories, earlier_outputs = saved
    transposed = recurrent.T

    def step(later: Pair, now: tuple) -> tuple[Pair, Array]:
        slope, real, gates, memory = now
        pull_back = jax.vjp(partial(cell, real=real), gates, memory)[1]
        of_gates, of_memory = pull_back((later[0], later[1] + slope))
        return (of_memory, of_gates @ transposed), of_gates

    rest = jnp.zeros_like(slopes[0])
    of_gates = lax.scan(step, (rest, rest), (slopes, real, gates, memories), reverse=not reverse)[1]
    return of_gates, jnp.einsum("tbh,tbg->hg", earlier_outputs, of_gates), None


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def lstm(drive: Gates, recurrent: Recurrent, real: Real, reverse: bool) -> Outputs:
    """The outputs over time. `drive` is the inputs' part of the gates, already multiplied out."""
    return _forward(drive, recurrent, real, reverse)[0]


lstm.defvjp(_forward, _backward)
