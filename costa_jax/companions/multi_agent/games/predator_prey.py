"""Predators on a grid. It takes two to capture a prey, and one that tries alone is penalised."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax.companions.multi_agent.games.view import TeamEnv, TeamSpec, View
from costa_jax.envs_mjx.env import Outcome
from costa_jax.errors import InputError
from costa_jax.trees import where_rows

PREDATOR_PREY = "predator-prey"
MOVES = np.array([(1, 0), (0, -1), (-1, 0), (0, 1), (0, 0)])  # Down, left, up, right and stay.
_PREY_ODDS = np.array([0.175] * 4 + [0.3])
_PREY_DRAWS = 5
_WINDOW = np.argwhere(np.ones((5, 5))) - 2
_NEXT_STREAM = 2**31  # Keeps the next key apart from the draws.
_GONE = -10  # A captured prey's row and column, which nobody sees or touches.


class Board(NamedTuple):
    predators: Array  # [predator, 2]; row and column.
    prey: Array  # [prey, 2]
    time: Array
    key: Array  # The data of the key from which the prey's next moves are drawn.


def _distances(cells: Array, pieces: Array) -> Array:
    """Steps [..., piece] between cells [..., 2] and pieces."""
    offsets = jnp.abs(cells[..., None, :] - pieces)
    return offsets[..., 0] + offsets[..., 1]


def _next_key(key: Array) -> Array:
    return jax.random.key_data(jax.random.fold_in(key, _NEXT_STREAM))


@dataclass(frozen=True)
class PredatorPrey(TeamEnv):
    grid: int = 10
    predators: int = 8
    prey: int = 8
    horizon: int = 200
    penalty: float = -1.0
    step_reward: float = -0.1
    capture_reward: float = 10.0
    other_agent_visible: bool = True

    def __post_init__(self) -> None:
        if (needed := 5 * self.predators + self.prey) > self.grid**2:
            raise InputError(
                f"{self.predators} predators and {self.prey} prey may need {needed} cells to "
                f"start apart, but the grid has {self.grid**2}; raise --grid"
            )
        obs_size = 3 + len(_WINDOW) * (1 + self.other_agent_visible)
        spec = TeamSpec(
            PREDATOR_PREY, self.horizon, (obs_size,), len(MOVES), True, agents=self.predators
        )
        object.__setattr__(self, "spec", spec)

    def reset(self, keys: Array, tasks: Array) -> Board:
        return jax.vmap(self._place)(keys)

    def observe(self, state: Board) -> View:
        return self.spec.view(jax.vmap(self._see)(state), state.predators)

    def reseed(self, state: Board, keys: Array) -> Board:
        return state._replace(key=jax.random.key_data(keys))

    def step(
        self, state: Board, action: Array, tasks: Array, active: Array
    ) -> tuple[Board, Outcome]:
        def draw(key: Array) -> Array:
            return jax.random.choice(key, len(MOVES), (self.prey, _PREY_DRAWS), p=_PREY_ODDS)

        after, reward = jax.vmap(self.advance)(state, action, jax.vmap(draw)(state.key))
        after = after._replace(key=jax.vmap(_next_key)(state.key))
        # The clock is observed, so its limit is a true end.
        over = jnp.all(after.prey == _GONE, axis=(1, 2)) | (after.time == self.horizon)
        never = jnp.zeros_like(over)
        outcome = Outcome(reward * active, never.astype(float), over & active, never)
        return where_rows(active, after, state), outcome

    def advance(self, board: Board, actions: Array, draws: Array) -> tuple[Board, Array]:
        """One step, given the moves [prey, draw] that each prey considers in turn."""
        moves = jnp.array(MOVES)

        def move_predator(index: Array, predators: Array) -> Array:
            cell = predators[index]
            moved = self._move(cell, cell + moves[actions[index]], predators, board.prey)
            return predators.at[index].set(moved)

        predators = jax.lax.fori_loop(0, self.predators, move_predator, board.predators)
        hunters = jnp.sum(_distances(board.prey, predators) == 1, axis=-1)
        leaves = (hunters >= 2) | (board.prey[:, 0] == _GONE)
        options = board.prey[:, None] + moves[draws]
        safe = jnp.all(_distances(options, predators) != 1, axis=-1)
        first_safe = options[jnp.arange(self.prey), safe.argmax(axis=1)]
        targets = jnp.where(safe.any(axis=1, keepdims=True), first_safe, board.prey)

        def move_prey(index: Array, prey: Array) -> Array:
            moved = self._move(prey[index], targets[index], predators, prey)
            return prey.at[index].set(jnp.where(leaves[index], _GONE, moved))

        prey = jax.lax.fori_loop(0, self.prey, move_prey, board.prey)
        rewards = self.capture_reward * (hunters >= 2) + self.penalty * (hunters == 1)
        return Board(predators, prey, board.time + 1, board.key), self.step_reward + rewards.sum()

    def _move(self, cell: Array, target: Array, predators: Array, prey: Array) -> Array:
        free = jnp.all(_distances(target, jnp.concatenate([predators, prey])) > 0)
        return jnp.where(free & jnp.all((target >= 0) & (target < self.grid)), target, cell)

    def _place(self, key: Array) -> Board:
        """The cells with the highest random scores are a uniform draw without replacement."""
        cells = jnp.array(np.argwhere(np.ones((self.grid, self.grid))))
        first, second = jax.random.uniform(key, (2, len(cells)))
        predators = cells[jax.lax.top_k(first, self.predators)[1]]
        clear = jnp.all(_distances(cells, predators) > 1, axis=-1)
        prey = cells[jax.lax.top_k(jnp.where(clear, second, -1), self.prey)[1]]
        return Board(predators, prey, jnp.int32(0), _next_key(key))

    def _see(self, board: Board) -> Array:
        def spot(pieces: Array) -> Array:
            return jnp.any(_distances(board.predators[:, None] + _WINDOW, pieces) == 0, axis=-1)

        clock = jnp.full((self.predators, 1), board.time / self.horizon)
        parts = [board.predators / (self.grid - 1), spot(board.prey), clock]
        return jnp.concatenate(parts + [spot(board.predators)] * self.other_agent_visible, axis=1)
