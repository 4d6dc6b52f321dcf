"""OSRL's BC-Safe, CDT and CPQ, by its own models and trainers.

The settings are those of its examples, but for sizes and rates that suit one core. BC's and CPQ's
batches are drawn by one index, which is faster than its loader.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import torch

from baselines.rival import Logs, Rival, Seen
from costa_jax.datasets.episodes import EpisodeTable

# OSRL imports its loggers from here, and nothing is logged.
sys.modules["fsrl"] = sys.modules["fsrl.utils"] = mock.Mock()

from osrl import algorithms  # noqa: E402
from osrl.common.dataset import SequenceDataset  # noqa: E402

torch.set_num_threads(1)
torch.set_flush_denormal(True)
torch.manual_seed(0)
np.random.seed(0)

_REWARD_SCALE = 0.1
_WINDOW = 10
_tensor = functools.partial(torch.tensor, dtype=torch.float32)


class _Silent:
    def store(self, **_: Any) -> None:
        pass


def _sizes(logs: Logs) -> tuple[int, int, float]:
    return logs.steps.obs.shape[1], logs.steps.action.shape[1], 1.0


def _on_batches(trainer: Any, size: int, *arrays: Any) -> Callable[[], None]:
    columns = list(map(_tensor, arrays))

    def update() -> None:
        rows = torch.randint(len(columns[0]), (size,))
        trainer.train_one_step(*(column[rows] for column in columns))

    return update


def bc_safe(logs: Logs, share: float = 1.0) -> Rival:
    """It clones the safe episodes, or that `share` of them which returns most."""
    table = EpisodeTable.of(logs.steps)
    chosen = table.costs <= logs.limit
    chosen &= table.returns >= np.quantile(table.returns[chosen], 1 - share)
    rows = chosen.repeat(table.lengths)
    model = algorithms.BC(*_sizes(logs), [256, 256], logs.horizon)
    trainer = algorithms.BCTrainer(model, None, _Silent(), actor_lr=1e-3)
    act = torch.no_grad()(lambda seen: model.actor(_tensor(seen.obs[:, -1])))
    update = _on_batches(trainer, 512, logs.steps.obs[rows], logs.steps.action[rows])
    return Rival(update, {"": act})


def cpq(logs: Logs) -> Rival:
    limits = {"cost_limit": logs.limit, "episode_len": logs.horizon}
    model = algorithms.CPQ(*_sizes(logs), beta=0.5, num_q=2, num_qc=2, **limits)
    trainer = algorithms.CPQTrainer(model, None, _Silent(), critic_lr=1e-3, vae_lr=1e-3)
    act = torch.no_grad()(lambda seen: model.actor(_tensor(seen.obs[:, -1]), True, False)[0])
    steps = logs.steps
    signals = _REWARD_SCALE * steps.reward, steps.cost, steps.done
    update = _on_batches(trainer, 256, steps.obs, steps.next_obs, steps.action, *signals)
    return Rival(update, {"": act})


def cdt(logs: Logs) -> Rival:
    """It is asked for shares of the best safe return, at shares of the limit."""
    steps, table = logs.steps, EpisodeTable.of(logs.steps)
    best = table.returns[table.costs <= logs.limit].max()
    names = "observations", "actions", "rewards", "costs", "next_observations"
    data = dict(zip((*names, "terminals", "timeouts"), map(np.array, steps), strict=True))
    windows = SequenceDataset(
        data,
        _WINDOW,
        _REWARD_SCALE,
        deg=1,
        max_rew_decrease=0.1 * best,
        augment_percent=0.2,
        max_reward=1.1 * table.returns.max(),
        min_reward=1,
        cost_sample=True,
        cost_transform=lambda cost: 70 - cost,
    )
    model = algorithms.CDT(
        *_sizes(logs),
        _WINDOW,
        logs.horizon,
        embedding_dim=64,
        num_layers=2,
        num_heads=4,
        use_rew=True,
        use_cost=True,
        cost_transform=True,
        stochastic=True,
        target_entropy=-steps.action.shape[1],
    )
    rates = {"learning_rate": 1e-3, "lr_warmup_steps": 100, "loss_cost_weight": 0.02}
    trainer = algorithms.CDTTrainer(model, None, _Silent(), **rates)
    batches = iter(torch.utils.data.DataLoader(windows, 64))

    @torch.no_grad()
    def act(reward: float, cost: float, seen: Seen) -> Any:
        def to_go(total: float, each: np.ndarray) -> np.ndarray:
            return total - np.pad(each, ((0, 0), (1, 0))).cumsum(axis=1)

        actions = np.pad(seen.action, ((0, 0), (0, 1), (0, 0)))
        wanted = _REWARD_SCALE * to_go(reward, seen.reward), to_go(cost, seen.cost)
        tokens = (_tensor(x[:, -_WINDOW:]) for x in (seen.obs, actions, *wanted))
        times = torch.arange(seen.obs.shape[1])[None, -_WINDOW:]
        return model(*tokens, times)[0].mean[:, -1]

    policies: dict[str, Any] = {
        f"{reward:g} of the best return, {cost:g} of the limit": functools.partial(
            act, reward * best, cost * logs.limit
        )
        for reward, cost in [(1, 0.6), (1, 0.1), (0.9, 0.1)]
    }
    return Rival(lambda: trainer.train_one_step(*next(batches)), policies)
