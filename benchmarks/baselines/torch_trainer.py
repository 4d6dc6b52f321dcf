"""The four PyTorch updates, started from one of our states."""

from typing import Any

import jax

from baselines.torch_models import Buffer, ContextUpdate, CostModelUpdate, CvaeUpdate
from baselines.torch_policy import CpqUpdate, InSampleUpdate
from costa_jax.datasets.device import Dataset
from costa_jax.train.trainer import Trainer, TrainState


def torch_updates(trainer: Trainer, state: TrainState, data: Dataset) -> dict[str, Any]:
    config, limit, state = trainer.config, trainer.problem.cost_limit, jax.device_get(state)
    buffer, params = Buffer(data, state.normalizer), state.policy.model.params
    cvae = CvaeUpdate(config, state.cvae.params, buffer)
    cost_model = CostModelUpdate(config, state.cost_model.model.params, buffer)
    context = ContextUpdate(config, state.context.params, buffer, cost_model)
    policy = (
        CpqUpdate(config, params, buffer, context, cvae, limit)
        if config.learner == "cpq"
        else InSampleUpdate(config, params, buffer, context, limit)
    )
    return {"cvae": cvae, "cost_model": cost_model, "context": context, "policy": policy}
