"""The CVAE, cost-model and context updates in PyTorch."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import jax
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from baselines import torch_nets as nets
from baselines.torch_nets import tensor
from costa_jax.config.schema import Config
from costa_jax.datasets.device import Dataset
from costa_jax.datasets.normalizer import Standardizer
from costa_jax.datasets.transition import Transition

Losses = dict[str, Tensor]


class Buffer:
    """Every task's transitions, standardised once. The tasks are of equal length."""

    def __init__(self, data: Dataset, normalizer: Standardizer) -> None:
        self.steps = Transition(*map(tensor, normalizer.prepare(data.steps)))
        self.episodes = jax.tree.map(tensor, data.episodes)
        self.tasks, self.rows = self.steps.cost.shape

    def take(self, rows: Tensor) -> Transition:
        task = torch.arange(self.tasks).view(-1, *[1] * (rows.ndim - 1))
        flat = (rows + task * self.rows).flatten()
        columns = (x.flatten(0, 1).index_select(0, flat) for x in self.steps)
        return Transition(*(x.unflatten(0, rows.shape) for x in columns))

    def random(self, *shape: int) -> Transition:
        return self.take(torch.randint(self.rows, (self.tasks, *shape)))

    def episode_rows(self, weights: Tensor, count: int, rows: int) -> tuple[Tensor, Tensor]:
        chosen = torch.multinomial(weights, count, replacement=True)
        start, length = (x.gather(1, chosen)[..., None] for x in self.episodes[:2])
        return chosen, start + (torch.rand(self.tasks, count, rows) * length).long()


class Update:
    """`sample` draws a batch, and `losses` gives its objective and the losses to report."""

    optimizer: torch.optim.Optimizer
    sample: Callable[..., Any]
    losses: Callable[..., tuple[Tensor, Losses]]

    def compile(self) -> None:
        """Each becomes one graph, and a break in it is an error. The optimiser is already fused."""
        self.sample = torch.compile(self.sample, fullgraph=True, dynamic=False)
        self.losses = torch.compile(self.losses, fullgraph=True, dynamic=False)

    def update(self, *batch: Any) -> Losses:
        objective, losses = self.losses(*batch)
        self.optimizer.zero_grad()
        objective.backward()
        self.optimizer.step()
        return losses


def _by_task(params: Any) -> list[Any]:
    tasks = len(jax.tree.leaves(params)[0])
    return [jax.tree.map(lambda x, task=task: x[task], params) for task in range(tasks)]


class CvaeUpdate(Update):
    def __init__(self, config: Config, params: Any, buffer: Buffer) -> None:
        self.config = config.cvae
        self.buffer = buffer
        self.models = [nets.Cvae(task) for task in _by_task(params)]
        parameters = nn.ModuleList(self.models).parameters()
        self.optimizer = torch.optim.Adam(
            parameters, self.config.learning_rate, eps=1e-5, fused=True
        )

    def sample(self) -> tuple[Transition, Tensor]:
        batch = self.buffer.random(self.config.batch_size)
        return batch, torch.randn(*batch.cost.shape, self.config.latent_size)

    def losses(self, batch: Transition, noise: Tensor) -> tuple[Tensor, Losses]:
        losses = []
        for task, model in enumerate(self.models):
            obs = batch.obs[task]
            action = batch.action[task]
            latent = model.encoder(obs, action)
            decoded = model.decoder(torch.cat([obs, latent.loc + latent.scale * noise[task]], -1))
            error = (action - decoded.tanh()).square().sum(-1)
            losses.append((error + self.config.kl_weight * nets.kl_to_standard(latent)).mean())
        loss = torch.stack(losses)
        return loss.sum(), {"loss": loss.mean()}

    def kl(self, obs: Tensor, actions: Tensor) -> Tensor:
        """Of actions [proposal, task, batch, action]."""
        by_task = [
            nets.kl_to_standard(model.encoder(obs[task].expand(len(actions), -1, -1), action))
            for task, (model, action) in enumerate(zip(self.models, actions.unbind(1), strict=True))
        ]
        return torch.stack(by_task, 1)


class CostModelUpdate(Update):
    def __init__(self, config: Config, params: Any, buffer: Buffer) -> None:
        self.config = config.cost_model
        self.buffer = buffer
        self.models = [nets.Ensemble(task, nn.SiLU) for task in _by_task(params)]
        rates = self.config.weight_decay
        by_decay = defaultdict(list)
        for model in self.models:
            for index, layer in enumerate(model.net[::2]):
                by_decay[rates[min(index, len(rates) - 1)]].append(layer.weight)
                by_decay[0.0].append(layer.bias)
        groups = [{"params": params, "weight_decay": decay} for decay, params in by_decay.items()]
        self.optimizer = torch.optim.Adam(groups, self.config.learning_rate, fused=True)

    def sample(self) -> tuple[Transition]:
        return (self.buffer.random(self.config.batch_size),)

    def losses(self, batch: Transition) -> tuple[Tensor, Losses]:
        losses = []
        for task, model in enumerate(self.models):
            logits = model(batch.obs[task], batch.action[task], batch.next_obs[task])
            unsafe = (batch.cost[task] > 0).float().expand_as(logits)
            losses.append(binary_cross_entropy_with_logits(logits, unsafe))
        loss = torch.stack(losses)
        return self.config.members * loss.sum(), {"loss": loss.mean()}

    @torch.no_grad()
    def label(self, task: int, *inputs: Tensor) -> Tensor:
        return (self.models[task](*inputs).sigmoid().mean(0) >= 0.5).float()


def _costing(steps: Transition, cost: Tensor) -> Transition:
    """PyTorch 2.11 cannot compile `_replace`."""
    return Transition(*steps[:3], cost, *steps[4:])


class ContextUpdate(Update):
    def __init__(
        self, config: Config, params: Any, buffer: Buffer, cost_models: CostModelUpdate
    ) -> None:
        self.config = config.context
        self.buffer = buffer
        self.cost_models = cost_models
        self.encoder = nets.ContextEncoder(params["encoder"])
        self.decoder = nets.mlp(params["decoder"]["params"])
        parameters = [*self.encoder.parameters(), *self.decoder.parameters()]
        self.optimizer = torch.optim.AdamW(
            parameters, self.config.learning_rate, eps=1e-5, weight_decay=0.01, fused=True
        )
        self.exemplars = (buffer.episodes.imitable & (buffer.episodes.rank > 0.75)).float()

    def sample(self) -> tuple[Transition, Transition, Transition]:
        config = self.config
        tasks = self.buffer.tasks
        anchors = self.buffer.random(config.contexts_per_task, config.transitions)
        shift = torch.randint(1, tasks, ())
        moved = Transition(*(x[(torch.arange(tasks) - shift) % tasks] for x in anchors))
        by_task = enumerate(zip(moved.obs, moved.action, moved.next_obs, strict=True))
        costs = torch.stack([self.cost_models.label(task, *x) for task, x in by_task])
        positives = _costing(moved, costs)
        negatives = _costing(anchors, costs[(torch.arange(tasks) + shift) % tasks])
        if config.episode_contexts:
            episodes = self.buffer.take(self._episode_rows())
            anchors = Transition(*(torch.cat(x, 1) for x in zip(anchors, episodes, strict=True)))
        return anchors, positives, negatives

    def _episode_rows(self) -> Tensor:
        count = self.config.episode_contexts
        _, rows = self.buffer.episode_rows(self.exemplars, count, self.config.transitions)
        cost = self.buffer.steps.cost.gather(1, rows.flatten(1)).view_as(rows)
        hidden = (torch.arange(count) % 2 == 0)[:, None] & (cost > 0)
        return torch.where(hidden, rows.gather(-1, cost.argmin(-1, keepdim=True)), rows)

    def losses(
        self, anchors: Transition, positives: Transition, negatives: Transition
    ) -> tuple[Tensor, Losses]:
        own, positive, negative = (self.encoder(x) for x in (anchors, positives, negatives))
        distance, same = _pairs(own, own)
        once = torch.ones_like(same).triu(1)
        metric = _mean(_near(distance), once & same) + _mean(_far(distance), once & ~same)

        to_positive, same = _pairs(own[:, : negative.shape[1]], positive)
        to_negative, _ = _pairs(own[:, : negative.shape[1]], negative)
        among, _ = _pairs(positive, positive)
        pull = (_mean(_near(to_positive), same) + _mean(_near(among), same)) / 2
        contrastive = pull + torch.where(same, _far(to_negative), (among + 1e-5).rsqrt()).mean()

        context = own[:, :, None].expand(-1, -1, self.config.transitions, -1)
        logits = self.decoder(
            torch.cat([anchors.obs, anchors.action, anchors.next_obs, context], -1)
        )
        decoder = binary_cross_entropy_with_logits(logits[..., 0], (anchors.cost > 0).float())
        objective = metric + self.config.contrastive_weight * contrastive + decoder
        return objective, {
            "metric_loss": metric,
            "contrastive_loss": contrastive,
            "decoder_loss": decoder,
        }

    @torch.no_grad()
    def embed_offline(self) -> Tensor:
        return self.encoder(self.buffer.random(1, self.config.transitions))


def _pairs(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    task = torch.arange(len(left)).repeat_interleave(left.shape[1])
    distance = (left.flatten(0, 1)[:, None] - right.flatten(0, 1)).square().mean(-1)
    return distance, task[:, None] == task


def _mean(values: Tensor, where: Tensor) -> Tensor:
    return (values * where).sum() / where.sum()


def _near(distance: Tensor) -> Tensor:
    return (distance + 1e-3).sqrt()


def _far(distance: Tensor) -> Tensor:
    return 1 / ((distance + 1e-7).sqrt() + 0.1)
