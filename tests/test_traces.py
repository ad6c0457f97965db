import jax.numpy as jnp
import pytest

from msbrnn_jax import traces


def test_a_kept_trace_serves_only_its_own_code_settings_and_shapes(monkeypatch):
    traced = []

    def scale(values, factor):
        traced.append(factor)
        return values * factor

    def as_in_a_new_process(factor, length):
        traces.jit_kept.cache_clear()
        return traces.jit_kept(scale, factor)(jnp.ones(length)).sum()

    assert [as_in_a_new_process(*case) for case in [(2, 3), (2, 3), (5, 3), (2, 4)]] == [
        6,
        6,
        15,
        8,
    ]
    assert traced == [2, 5, 2]
    monkeypatch.setattr(traces, "_code_version", lambda: b"edited")
    assert as_in_a_new_process(2, 3) == pytest.approx(6)
    assert traced == [2, 5, 2, 2]
