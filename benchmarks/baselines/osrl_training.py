"""Train one of OSRL's learners on one task. It runs under OSRL's own interpreter.

The settings are those of OSRL's example configs, but for CPQ's sizes. At the example's it takes two
steps a second on a core, so it has its class's defaults and half the batch, as our cpu preset does.
The actor is saved whenever the steps have doubled. Batches are drawn by one index, which is faster
than OSRL's own loader.
"""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import h5py
import numpy as np
import torch

sys.modules["wandb"] = mock.MagicMock()  # OSRL imports it, and nothing here is logged.

from osrl import algorithms  # noqa: E402
from osrl.common.dataset import process_bc_dataset  # noqa: E402

Data = dict[str, np.ndarray]
Learner = tuple[Callable[..., None], list[np.ndarray], list[Any]]  # A step, its inputs, the actor.
BATCHES = {"bc-safe": 512, "cpq": 256}
HIDDEN = [256, 256]
REWARD_SCALE = 0.1
FIRST_SAVES = {"bc-safe": 500, "cpq": 150}  # Steps that take about the same time.


def bc_safe(data: Data, sizes: tuple[int, int], limit: float, horizon: int) -> Learner:
    process_bc_dataset(data, limit, 1.0, "safe")
    model = algorithms.BC(*sizes, 1.0, HIDDEN, horizon)
    trainer = algorithms.BCTrainer(model, None, actor_lr=1e-3, bc_mode="safe", cost_limit=limit)
    return trainer.train_one_step, [data["observations"], data["actions"]], [*model.actor.pi]


def cpq(data: Data, sizes: tuple[int, int], limit: float, horizon: int) -> Learner:
    model = algorithms.CPQ(
        *sizes, 1.0, beta=0.5, num_q=2, num_qc=2, cost_limit=limit, episode_len=horizon
    )
    trainer = algorithms.CPQTrainer(model, None, critic_lr=1e-3, vae_lr=1e-3)
    columns = [data[name] for name in ("observations", "next_observations", "actions")]
    columns += [REWARD_SCALE * data["rewards"], data["costs"]]
    columns.append(np.logical_or(data["terminals"], data["timeouts"]))
    return trainer.train_one_step, columns, [*model.actor.net, model.actor.mu_layer]


def main() -> None:
    learners = {"bc-safe": bc_safe, "cpq": cpq}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("learner", choices=learners)
    for name, kind in {"data": Path, "out": Path, "limit": float, "horizon": int}.items():
        parser.add_argument(name, type=kind)
    parser.add_argument("saves", type=int)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    with h5py.File(arguments.data) as file:
        data = {name: file[name][:] for name in file}
    sizes = data["observations"].shape[1], data["actions"].shape[1]
    step, arrays, actor = learners[arguments.learner](
        data, sizes, arguments.limit, arguments.horizon
    )
    columns = [torch.tensor(x, dtype=torch.float32) for x in arrays]
    steps = 0
    start = time.perf_counter()
    for save in range(arguments.saves):
        while steps < FIRST_SAVES[arguments.learner] * 2**save:
            rows = torch.randint(len(columns[0]), (BATCHES[arguments.learner],))
            step(*(column[rows] for column in columns))
            steps += 1
        weights = [x.detach().numpy() for layer in actor for x in layer.parameters()]
        seconds = time.perf_counter() - start
        np.savez(arguments.out / f"{save}.npz", *weights, steps=steps, seconds=seconds)


if __name__ == "__main__":
    main()
