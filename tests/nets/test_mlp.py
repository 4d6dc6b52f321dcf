import jax
import numpy as np
from jax.test_util import check_grads

from costa_jax.nets.mlp import Ensemble, Mlp


def test_inputs_that_broadcast_give_what_their_concatenation_would():
    rng, shapes = np.random.default_rng(0), [(2, 5, 3), (2, 1, 4), (7, 2, 5, 2), (2, 5, 1), (6,)]
    inputs = [rng.normal(size=shape) for shape in shapes]
    net = Mlp((8,), output_size=3)
    params = jax.tree.map(lambda x: rng.normal(size=x.shape), net.init(jax.random.key(0), *inputs))
    first, last = params["params"].values()
    joined = np.concatenate([np.broadcast_to(x, (7, 2, 5, x.shape[-1])) for x in inputs], -1)
    hidden = np.maximum(joined @ first["kernel"] + first["bias"], 0)
    expected = hidden @ last["kernel"] + last["bias"]
    np.testing.assert_allclose(net.apply(params, *inputs), expected, atol=1e-4)


def test_first_and_second_derivatives_match_finite_differences():
    net, rng = Ensemble((4,), members=2, activation=jax.nn.tanh), np.random.default_rng(0)
    with jax.enable_x64():
        inputs = rng.normal(size=(2, 5, 3)), rng.normal(size=(2, 1, 4))
        params = jax.tree.map(np.float64, jax.jit(net.init)(jax.random.key(0), *inputs))
        check_grads(jax.jit(net.apply), (params, *inputs), order=2, eps=1e-6)
