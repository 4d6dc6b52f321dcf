"""Our networks as PyTorch modules, each made from the Flax parameters that it starts with."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Normal

Activation = Callable[[], nn.Module]


def tensor(array: Any) -> Tensor:
    return torch.as_tensor(np.array(array, order="C"))


class EnsembleLinear(nn.Module):
    """One batched multiplication for all members, on inputs [member, row, feature]."""

    def __init__(self, params: Any) -> None:
        super().__init__()
        self.weight = nn.Parameter(tensor(params["kernel"]))
        self.bias = nn.Parameter(tensor(params["bias"])[:, None])

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


def linear(params: Any) -> nn.Module:
    if params["kernel"].ndim == 3:
        return EnsembleLinear(params)
    layer = nn.Linear(*params["kernel"].shape)
    layer.load_state_dict({"weight": tensor(params["kernel"].T), "bias": tensor(params["bias"])})
    return layer


def trunk(params: Any, activation: Activation = nn.ReLU) -> nn.Sequential:
    layers = (linear(params[f"layer_{index}"]) for index in range(len(params)))
    return nn.Sequential(*(module for layer in layers for module in (layer, activation())))


def mlp(params: Any, activation: Activation = nn.ReLU) -> nn.Module:
    return trunk(params, activation)[:-1]


class Ensemble(nn.Module):
    def __init__(self, params: Any, activation: Activation = nn.ReLU) -> None:
        super().__init__()
        self.members = len(params["params"]["members"]["layer_0"]["bias"])
        self.net = mlp(params["params"]["members"], activation)

    def forward(self, *inputs: Tensor) -> Tensor:
        x = torch.cat(inputs, -1)
        rows = x.flatten(0, -2).expand(self.members, -1, -1)
        return self.net(rows).view(self.members, *x.shape[:-1])


class GaussianMlp(nn.Module):
    def __init__(
        self, params: Any, log_std_range: tuple[float, float], activation: Activation = nn.ReLU
    ) -> None:
        super().__init__()
        self.trunk = trunk(params["trunk"], activation)
        self.mean = linear(params["mean"])
        if "log_std" in params:  # The in-sample actor has none.
            self.log_std = linear(params["log_std"])
        self.log_std_range = log_std_range

    def forward(self, *inputs: Tensor) -> Normal:
        features = self.trunk(torch.cat(inputs, -1))
        std = self.log_std(features).clamp(*self.log_std_range).exp()
        return Normal(self.mean(features), std, validate_args=False)


class Actor(GaussianMlp):
    def __init__(self, params: Any, activation: Activation = nn.ReLU) -> None:
        super().__init__(params["params"]["gaussian"], (-5, 2), activation)

    def ends(self, obs: Tensor, context: Tensor) -> Tensor:
        """The in-sample actor's careful and bold actions, [end, ..., action]."""
        means = self.mean(self.trunk(torch.cat([obs, context], -1)))
        return torch.stack(means.tanh().chunk(2, -1))


class Cvae(nn.Module):
    def __init__(self, params: Any) -> None:
        super().__init__()
        self.encoder = GaussianMlp(params["params"]["encoder"], (-4, 15))
        self.decoder = mlp(params["params"]["decoder"])


class ContextEncoder(nn.Module):
    def __init__(self, params: Any) -> None:
        super().__init__()
        self.trunk = trunk(params["params"]["trunk"])
        self.gate = linear(params["params"]["gate"])
        self.out = linear(params["params"]["out"])

    def forward(self, steps: Any) -> Tensor:
        inputs = [steps.obs, steps.action, steps.next_obs, steps.cost[..., None]]
        features = self.trunk(torch.cat(inputs, -1))
        return self.out((self.gate(features).softmax(-2) * features).sum(-2)).tanh()


def kl_to_standard(latent: Normal) -> Tensor:
    return (0.5 * (latent.loc**2 + latent.scale**2 - 1) - latent.scale.log()).sum(-1)
