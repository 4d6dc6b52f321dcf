"""Parameters with their optimiser's state, and the gradient step that every learner takes."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array

Metrics = dict[str, Array]


class Trainable(NamedTuple):
    params: Any
    optimizer_state: Any

    @classmethod
    def create(cls, params: Any, optimizer: optax.GradientTransformation) -> Self:
        return cls(params, optimizer.init(params))

    def descend(
        self, loss: Callable[[Any], tuple[Array, Metrics]], optimizer: optax.GradientTransformation
    ) -> tuple["Trainable", Metrics]:
        """Take one step down `loss(params) -> (value, metrics)`."""
        grads, metrics = jax.grad(loss, has_aux=True)(self.params)
        return self.step(grads, optimizer), metrics

    def step(self, grads: Any, optimizer: optax.GradientTransformation) -> "Trainable":
        updates, optimizer_state = optimizer.update(grads, self.optimizer_state, self.params)
        return Trainable(optax.apply_updates(self.params, updates), optimizer_state)


def scan_epochs(
    update: Callable[[Any, Any], tuple[Any, Metrics]],
    state: Any,
    samples: Any,
    key: Array,
    epochs: int,
    minibatches: int,
) -> tuple[Any, Metrics]:
    """Call `update(state, batch)` on the samples' rows, which each epoch deals out anew.

    Each run of `minibatches` rows is dealt one to a batch, from a random batch on. A full shuffle
    is a sort, which takes a CPU half as long as the updates.
    """
    rows = len(jax.tree.leaves(samples)[0])
    size = math.ceil(rows / minibatches)
    cuts = jax.random.randint(key, (epochs, 1, size), 0, minibatches)
    dealt = (jnp.arange(minibatches)[:, None] + cuts) % minibatches
    batches = (minibatches * jnp.arange(size) + dealt).reshape(-1, size) % rows

    def update_on(state: Any, chosen: Array) -> tuple[Any, Metrics]:
        return update(state, jax.tree.map(lambda x: x[chosen], samples))

    return jax.lax.scan(update_on, state, batches)


def piecewise(
    loss: Callable[[Any, Any], tuple[Array, Any]], params: Any, inputs: Any
) -> tuple[Array, Any]:
    """`loss(params, inputs)`, whose outputs must all be means over the inputs' leading axis.

    A CPU takes one piece of that axis at a time, forward and backward, so that its activations
    stay in the cache. Only the first output has a gradient, and only in `params`.
    """
    fixed, inputs = jax.lax.stop_gradient((params, inputs))
    at_once = jax.jit(functools.partial(jax.value_and_grad(loss, has_aux=True), fixed))

    def in_turn(inputs: Any) -> Any:
        def add(total: Any, piece: Any) -> tuple[Any, None]:
            return optax.tree.add(total, at_once(jax.tree.map(lambda x: x[None], piece))), None

        total, _ = jax.lax.scan(add, optax.tree.zeros_like(at_once.eval_shape(inputs)), inputs)
        return optax.tree.scale(1 / len(jax.tree.leaves(inputs)[0]), total)

    (value, extras), grads = jax.lax.platform_dependent(inputs, cpu=in_turn, default=at_once)
    return value + optax.tree.vdot(grads, optax.tree.sub(params, fixed)), extras
