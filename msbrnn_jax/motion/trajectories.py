"""Pixel trajectories: where each pixel of a chunk's central frame is in the frames around it."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, UInt8

from msbrnn_jax.config import FlowPreset, Sampling
from msbrnn_jax.motion.flow import each, flow_on_grid, to_flow_grid
from msbrnn_jax.motion.grids import bilinear, corners, landing, take


class ChunkMotion(NamedTuple):
    """The motion of some chunks, on the flow's grid and in its cells.

    `trajectories[n, k]` is the total displacement (dx, dy), as two planes, to the frame at the
    k-th of the offsets -span..-1, 1..span. `centres` is the central frames' brightness.
    """

    trajectories: Float[Array, "chunks offsets 2 h w"]
    centres: Float[Array, "chunks h w"]


jax.export.register_namedtuple_serialization(ChunkMotion, serialized_name="msbrnn.ChunkMotion")


def chain(steps: Float[Array, "steps 2 h w"]) -> Float[Array, "steps 2 h w"]:
    """Total displacements from one-step flows: D[k+1](x) = D[k](x) + step[k](x + D[k](x))."""
    totals = [steps[0]]
    for step in steps[1:]:
        index, fx, fy = landing(*totals[-1])
        # One gather fetches all four corners of both components.
        table = jnp.stack([*corners(step[0]), *corners(step[1])], -1).reshape(-1, 8)
        found = take(table, index)
        moves = [bilinear([found[..., at + k] for k in range(4)], fx, fy) for at in (0, 4)]
        totals.append(totals[-1] + jnp.stack(moves))
    return jnp.stack(totals)


def motion(
    frames: UInt8[Array, "frames height width"], sampling: Sampling, preset: FlowPreset
) -> ChunkMotion:
    """The pixel trajectories of all chunks in `sampling.frames_for(chunks)` luma frames."""
    centres = np.arange(sampling.span, len(frames) - sampling.span, sampling.stride)
    direction = np.array([-1, 1])[:, None]
    sources = centres[:, None, None] + direction * np.arange(sampling.span)
    wanted = np.stack([sources, sources + direction], -1)
    # Overlapping chunks share their flows.
    pairs, which = np.unique(wanted.reshape(-1, 2), axis=0, return_inverse=True)

    grids = each(partial(to_flow_grid, preset=preset), frames)

    def flow(pair: Array) -> Array:
        return jnp.stack(flow_on_grid(grids[pair[0]], grids[pair[1]], preset))

    flows = each(flow, jnp.asarray(pairs))

    def stack(steps: Array) -> Array:
        return chain(jnp.stack([flows[step] for step in steps]))

    chains = each(stack, jnp.asarray(which.reshape(-1, sampling.span)))
    return ChunkMotion(jnp.concatenate([chains[::2, ::-1], chains[1::2]], 1), grids[centres])
