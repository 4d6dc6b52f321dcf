import jax
import jax.numpy as jnp
import pytest

from costa_jax.train.step_loop import loop_steps, steps_ahead


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_each_step_is_taken_once_in_order_with_its_own_draw(backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)

    def draw(step):
        return step * step % 7

    def update(step, carry, drawn):
        digest = (3 * carry["digest"] + drawn + step) % 1009
        return {"digest": digest, "sums": (carry["sums"][0] + drawn, carry["sums"][1] - step)}

    start = {"digest": 0, "sums": (0.0, 0.0)}
    loop = jax.jit(lambda first, stop, carry: loop_steps(first, stop, draw, update, carry))
    for first, stop in [(0, 0), (7, 7), (3, 4), (0, 50), (49, 151)]:
        expected = start
        for step in range(first, stop):
            expected = update(step, expected, draw(step))
        assert loop(first, stop, jax.tree.map(jnp.array, start)) == expected


def test_large_batches_are_drawn_fewer_at_a_time():
    ahead = [steps_ahead(jax.ShapeDtypeStruct((size,), "f")) for size in (10, 2**18, 2**30)]
    assert ahead == [50, 4, 1]
