"""The two policy updates in PyTorch, with all tasks in one batch."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Normal

from baselines import torch_nets as nets
from baselines.torch_models import Buffer, ContextUpdate, CvaeUpdate, Losses, Update
from costa_jax.config.schema import Config
from costa_jax.datasets.transition import Transition


class _PolicyUpdate(Update):
    config: Config
    critics: nn.Module
    targets: nn.Module

    def update(self, *batch: Any) -> Losses:
        losses = super().update(*batch)
        with torch.no_grad():
            pairs = list(self.targets.parameters()), list(self.critics.parameters())
            torch._foreach_lerp_(*pairs, self.config.policy.target_rate)
        return losses


def _expectile_loss(residual: Tensor, expectile: float) -> Tensor:
    return (torch.where(residual > 0, expectile, 1 - expectile) * residual.square()).mean()


class InSampleUpdate(_PolicyUpdate):
    def __init__(
        self, config: Config, params: Any, buffer: Buffer, context: ContextUpdate, limit: float
    ) -> None:
        self.config = config
        self.buffer = buffer
        self.context = context
        self.actor = nets.Actor(params["actor"], nn.SiLU)
        self.critics = nets.Ensemble(params["critics"])
        self.values = nets.Ensemble(params["values"])
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        parameters = nn.ModuleList([self.actor, self.critics, self.values]).parameters()
        self.optimizer = torch.optim.Adam(parameters, config.in_sample.learning_rate, fused=True)

        settings = config.in_sample
        episodes = buffer.episodes
        bold = settings.episode_return_weight * episodes.rank + episodes.length.log()
        careful = bold - settings.episode_cost_weight * episodes.cost / limit
        affordable = episodes.imitable | (episodes.cost <= settings.bold_limit * limit)
        allowed = torch.stack([episodes.imitable, affordable], 1)
        ends = torch.stack([careful, bold], 1).masked_fill(~allowed, -math.inf).softmax(-1)
        self.mixture = ends.sum(1) + episodes.length / buffer.rows
        self.merit = (ends / self.mixture[:, None]).log()

    def sample(self) -> tuple[Transition, Tensor, Tensor]:
        chosen, rows = self.buffer.episode_rows(self.mixture, self.config.policy.batch_size, 1)
        merit = self.merit.gather(-1, chosen[:, None].expand(-1, 2, -1))
        return self.buffer.take(rows[..., 0]), self.context.embed_offline(), merit

    def losses(self, steps: Transition, context: Tensor, merit: Tensor) -> tuple[Tensor, Losses]:
        config = self.config.in_sample
        context = context.expand(*steps.cost.shape, -1)
        with torch.no_grad():
            targets = self.targets(steps.obs, context, steps.action)
            future = self.values(steps.next_obs, context)
            if config.cost_gate is not None:
                future[0] *= future[1] <= config.cost_gate
            signals = torch.stack([steps.reward, steps.cost])
            backups = signals + self.config.policy.discount * ~steps.terminated * future
        reward, cost = targets - self.values(steps.obs, context)
        errors = (self.critics(steps.obs, context, steps.action) - backups).square().mean((1, 2))

        with torch.no_grad():
            careful = config.reward_weight * reward - config.cost_weight * cost
            advantage = torch.stack([careful, reward])
            advantage /= advantage.std(-1, correction=0, keepdim=True) + 1e-6
            capped = advantage.clamp(max=math.log(config.max_weight))
            weights = (capped + merit.transpose(0, 1)).softmax(-1).nan_to_num()
        distance = (self.actor.ends(steps.obs, context) - steps.action).square().sum(-1)
        losses = {
            "actor_loss": (weights * distance).sum(-1).mean(),
            "reward_critic_loss": errors[0],
            "cost_critic_loss": errors[1],
            "reward_value_loss": _expectile_loss(reward, config.reward_expectile),
            "cost_value_loss": _expectile_loss(cost, config.cost_expectile),
        }
        return torch.stack(list(losses.values())).sum(), losses


def _squashed(policy: Normal, noise: Tensor) -> Tensor:
    return (policy.loc + policy.scale * noise).tanh()


class CpqUpdate(_PolicyUpdate):
    """CPQ in the form that five of the six environments take: with the gate on future reward."""

    def __init__(
        self,
        config: Config,
        params: Any,
        buffer: Buffer,
        context: ContextUpdate,
        behaviour: CvaeUpdate,
        limit: float,
    ) -> None:
        if config.cpq.lagrangian or not config.cpq.ood_term:
            raise ValueError("the PyTorch CPQ has the gate and the out-of-distribution term")
        self.config = config
        self.buffer = buffer
        self.limit = limit
        self.context = context
        self.behaviour = behaviour
        self.actor = nets.Actor(params["actor"])
        self.critics = nn.ModuleDict({k: nets.Ensemble(v) for k, v in params["critics"].items()})
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_temperature, self.log_ood = (nn.Parameter(torch.zeros(())) for _ in range(2))
        groups = [
            {"params": self.actor.parameters(), "lr": config.cpq.actor_learning_rate},
            {"params": self.critics.parameters(), "lr": config.cpq.critic_learning_rate},
            {"params": self.log_temperature, "lr": config.cpq.temperature_learning_rate},
            {"params": self.log_ood, "lr": config.cpq.ood_learning_rate},
        ]
        self.optimizer = torch.optim.Adam(groups, fused=True)

    def sample(self) -> tuple[Transition, Tensor, tuple[Tensor, ...]]:
        steps = self.buffer.random(self.config.policy.batch_size)
        shape = (self.config.cpq.proposals, *steps.action.shape)
        noise = (*torch.randn(2, *shape[1:]), *torch.randn(2, *shape), 2 * torch.rand(shape) - 1)
        return steps, self.context.embed_offline(), noise

    def losses(
        self, steps: Transition, context: Tensor, noise: tuple[Tensor, ...]
    ) -> tuple[Tensor, Losses]:
        config = self.config.cpq
        context = context.expand(*steps.cost.shape, -1)
        own_noise, next_noise, here_noise, there_noise, uniform = noise
        state = torch.cat([steps.obs, context], -1)
        next_state = torch.cat([steps.next_obs, context], -1)
        reward_critics = self.critics["reward"]
        cost_critic = self.critics["cost"]

        policy = self.actor(state)
        unsquashed = policy.loc + policy.scale * own_noise
        action = unsquashed.tanh()
        log_prob = (policy.log_prob(unsquashed) - (1 - action**2 + 1e-6).log()).sum(-1)
        fixed = {name: x.detach() for name, x in reward_critics.named_parameters()}
        value = torch.func.functional_call(reward_critics, fixed, (state, action)).amin(0)
        actor_loss = (self.log_temperature.detach().exp() * log_prob - value).mean()
        tuning = self.log_temperature * (action.shape[-1] - log_prob.detach().mean())

        with torch.no_grad():
            next_policy = self.actor(next_state)
            next_action = _squashed(next_policy, next_noise)
            next_cost = self.targets["cost"](next_state, next_action)[0]
            next_reward = self.targets["reward"](next_state, next_action).amin(0)
            next_reward *= next_cost <= self.limit
            here = _squashed(policy, here_noise)
            unknown = self.behaviour.kl(steps.obs, here) >= config.ood_kl_threshold
        reward = reward_critics(state, steps.action)
        backup = steps.reward + self.config.policy.discount * ~steps.done * next_reward
        reward_losses = (reward - backup).square().mean((1, 2))
        if config.conservative_weight:
            proposals = torch.stack([here, _squashed(next_policy, there_noise), uniform])
            proposed = reward_critics(state.expand(*proposals.shape[:-1], -1), proposals)
            gap = proposed.logsumexp(1).mean((1, 2, 3)) - reward.mean((1, 2))
            reward_losses = reward_losses + config.conservative_weight * gap
        cost = cost_critic(state, steps.action)[0]
        cost_loss = (cost - (steps.cost + ~steps.done * next_cost)).square().mean()

        shortfall = 1.5 * self.limit - cost_critic(state.expand(len(here), -1, -1, -1), here)[0]
        share = unknown / unknown.sum().clamp(min=1)
        ood_loss = self.log_ood.detach().clamp(-5, 5).exp() * (shortfall.relu() * share).sum()
        tuning = tuning - self.log_ood * (shortfall.detach() * share).sum()

        return actor_loss + reward_losses.sum() + cost_loss + ood_loss + tuning, {
            "actor_loss": actor_loss,
            "reward_critic_1_loss": reward_losses[0],
            "reward_critic_2_loss": reward_losses[1],
            "cost_critic_loss": cost_loss,
            "ood_loss": ood_loss,
        }
