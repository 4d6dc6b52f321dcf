"""The four PyTorch updates as work to time, and the check that they are the same as ours."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import jax
import numpy as np
import torch

from baselines.torch_models import Buffer, ContextUpdate, CostModelUpdate, CvaeUpdate, Update
from baselines.torch_policy import CpqUpdate, InSampleUpdate
from costa_jax.bench.timing import Work
from costa_jax.config.schema import Config
from costa_jax.datasets.device import Dataset
from costa_jax.optimize import Metrics, Trainable
from costa_jax.runs.seeds import first_state
from costa_jax.train.context import ContextBatch
from costa_jax.train.learners.cpq import Cpq, Draws
from costa_jax.train.learners.learner import Batch
from costa_jax.train.stage import Trained
from costa_jax.train.stages import TrainState
from costa_jax.train.trainer import Trainer


def torch_updates(
    config: Config, trainer: Trainer, state: TrainState, data: Dataset, compiled: bool
) -> dict[str, Update]:
    limit = trainer.problem.cost_limit
    state = jax.device_get(state)
    buffer = Buffer(data, state.normalizer)
    params = state.models["policy"].learner.model.params
    cvae = CvaeUpdate(config, state.models["cvae"].params, buffer)
    cost_model = CostModelUpdate(config, state.models["cost_model"].model.params, buffer)
    context = ContextUpdate(config, state.models["context"].params, buffer, cost_model)
    policy = (
        CpqUpdate(config, params, buffer, context, cvae, limit)
        if config.learner == "cpq"
        else InSampleUpdate(config, params, buffer, context, limit)
    )
    updates = {"cvae": cvae, "cost_model": cost_model, "context": context, "policy": policy}
    if compiled:
        for update in updates.values():
            update.compile()
    return updates


def torch_training(
    config: Config, trainer: Trainer, data: Dataset, compiled: bool, graphed: bool = False
) -> Work:
    """If `graphed`, a whole step is one CUDA graph, and Python takes no part in it."""
    state = first_state(trainer, data, config.seed)
    updates = torch_updates(config, trainer, state, data, compiled).values()
    steps = trainer.chunk_steps

    def take_step() -> None:
        for update in updates:
            update.update(*update.sample())

    step = _captured(take_step, updates) if graphed else take_step

    def run() -> int:
        for _ in range(steps):
            step()
        torch.zeros(()).item()  # Waits for a GPU.
        return steps

    return Work("steps", run)


def _captured(step: Callable[[], None], updates: Iterable[Update]) -> Callable[[], None]:
    for update in updates:
        for group in update.optimizer.param_groups:
            group["capturable"] = True
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):  # Compiling and allocating cannot be captured.
            step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        step()

    def replay(_owner: Any = step) -> None:  # The graph holds only the addresses of its tensors.
        graph.replay()

    return replay


def loss_pairs(
    config: Config, trainer: Trainer, data: Dataset, compiled: bool, steps: int = 3
) -> dict[str, np.ndarray]:
    """Every loss [step, ours and PyTorch's] from the same start and the same batches.

    From the second step on, they agree only if the gradients and the optimisers do too.
    """
    torch.manual_seed(0)
    state = first_state(trainer, data, config.seed)
    pairs: dict[str, list[tuple[float, float]]] = {}
    # The policy goes first, while the behaviour models that it reads are still the same.
    for stage, update in reversed(torch_updates(config, trainer, state, data, compiled).items()):
        ours = jax.jit(partial(_our_update, trainer, stage))
        part = state.models[stage].learner if stage == "policy" else state.models[stage]
        for _ in range(steps):
            batch = update.sample()
            with jax.default_matmul_precision("highest"):
                part, metrics = ours(
                    state, part, *jax.tree.map(partial(torch.Tensor.numpy, force=True), batch)
                )
            for name, loss in update.update(*batch).items():
                pairs.setdefault(f"{stage}/{name}", []).append((metrics[name].mean(), loss.item()))
    return {name: np.array(values) for name, values in pairs.items()}


class _CpqOnGivenDraws(Cpq):
    def draw(self, key: Any, shape: tuple[int, ...]) -> Draws:
        return Draws(*key)


def _our_update(
    trainer: Trainer, stage: str, state: TrainState, part: Any, *batch: Any
) -> tuple[Any, Metrics]:
    def descend(model: Trainable, *inputs: Any) -> tuple[Trainable, Metrics]:
        learner = trainer.stages[stage]
        return model.descend(lambda params: learner.loss(params, *inputs), learner.optimizer)

    if stage == "cvae":
        return jax.vmap(descend)(part, *batch)
    if stage == "cost_model":
        model, metrics = jax.vmap(descend)(part.model, *batch)
        return part._replace(model=model), metrics
    if stage == "context":
        return descend(part, ContextBatch(*batch))
    steps, context, merit_or_draws = batch
    learner = trainer.learner
    if isinstance(learner, Cpq):
        learner = _CpqOnGivenDraws(learner.settings, learner.problem, learner.config)
    others = {"cvae": Trained(trainer.stages["cvae"], state.models["cvae"])}
    ours = Batch(steps, context, state.step, merit_or_draws, others)
    return learner.update(part, ours, merit_or_draws)
