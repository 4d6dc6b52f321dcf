"""Parameters with their optimiser's state, and the gradient step that every learner takes."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax import prng
from costa_jax.kernels import cpu_call, elementwise

Metrics = dict[str, Array]
_DECAYS = 0.9, 0.999  # Of Adam's two moments.
_MOST_SORTED = 2000  # Dealing would mix few rows poorly.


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
        if isinstance(optimizer, Adam) and optimizer.fuses(self.params, grads):
            return optimizer.fused_step(self, grads)
        updates, optimizer_state = optimizer.update(grads, self.optimizer_state, self.params)
        return Trainable(optax.apply_updates(self.params, updates), optimizer_state)


class Adam(optax.GradientTransformation):
    """Optax's Adam, or with a `weight_decay` its AdamW. On a CPU, its step is one kernel."""

    learning_rate: optax.ScalarOrSchedule
    eps: float
    weight_decay: float

    def __new__(
        cls, learning_rate: optax.ScalarOrSchedule, eps: float = 1e-8, weight_decay: float = 0.0
    ) -> Self:
        decay = {"weight_decay": weight_decay} if weight_decay else {}
        plain = (optax.adamw if decay else optax.adam)(learning_rate, *_DECAYS, eps, **decay)
        adam = super().__new__(cls, *plain)
        adam.learning_rate, adam.eps, adam.weight_decay = learning_rate, eps, weight_decay
        return adam

    @staticmethod
    def fuses(params: Any, grads: Any) -> bool:
        leaves = jax.tree.leaves((params, grads))
        return {x.dtype.name for x in leaves} == {"float32"} and cpu_call.takes(*leaves)

    def fused_step(self, model: Trainable, grads: Any) -> Trainable:
        moments, *others = model.optimizer_state
        rate = self.learning_rate
        count = optax.safe_increment(moments.count)
        numbers = [rate(moments.count) if callable(rate) else rate, self.eps, self.weight_decay]
        numbers += [1 / (1 - decay**count) for decay in _DECAYS]
        trees = model.params, moments.mu, moments.nu, grads
        params, mu, nu = elementwise.update(_adam, jnp.array(numbers, jnp.float32), *trees)
        others = jax.tree.map(optax.safe_increment, others)  # A schedule has its own count.
        return Trainable(params, (moments._replace(count=count, mu=mu, nu=nu), *others))


def _adam(numbers: Array, weight: Array, mean: Array, square: Array, grad: Array) -> list[Array]:
    rate, eps, weight_decay, mean_correction, square_correction = numbers
    mean = _DECAYS[0] * mean + (1 - _DECAYS[0]) * grad
    square = _DECAYS[1] * square + (1 - _DECAYS[1]) * grad**2
    direction = mean_correction * mean / (jnp.sqrt(square_correction * square) + eps)
    return [weight - rate * (direction + weight_decay * weight), mean, square]


def scan_epochs(
    update: Callable[[Any, Any], tuple[Any, Metrics]],
    state: Any,
    samples: Any,
    key: Array,
    epochs: int,
    minibatches: int,
) -> tuple[Any, Metrics]:
    """Call `update(state, batch)` on the samples' rows, which are shuffled for each epoch."""
    batches = _minibatches(key, len(jax.tree.leaves(samples)[0]), epochs, minibatches)

    def update_on(state: Any, chosen: Array) -> tuple[Any, Metrics]:
        return update(state, jax.tree.map(lambda x: x[chosen], samples))

    return jax.lax.scan(update_on, state, batches)


def _minibatches(key: Array, rows: int, epochs: int, minibatches: int) -> Array:
    """Rows' numbers [epoch * minibatch, row].

    A full shuffle is a sort, which for many rows takes a CPU half as long as the updates. So those
    are dealt out: each run of `minibatches` rows goes one to a batch, from a random batch on.
    """
    size = math.ceil(rows / minibatches)
    if rows <= _MOST_SORTED:
        keys = prng.split(key, epochs)
        order = jax.vmap(lambda key: prng.permutation(key, rows))(keys)
        return jnp.resize(order, (epochs * minibatches, size))
    cuts = prng.randint(key, (epochs, 1, size), 0, minibatches)
    dealt = (jnp.arange(minibatches)[:, None] + cuts) % minibatches
    return (minibatches * jnp.arange(size) + dealt).reshape(-1, size) % rows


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
