"""A run of format 1 holds every model, and its critics' encoder inside its policy.

Such a run keeps that layout when it resumes, so the release that started it can still open it.
"""

from collections import namedtuple
from typing import Any

from costa_jax.train.actor_critic import ActorCriticState
from costa_jax.train.stages import TrainState

_Policy = namedtuple("_Policy", "model target_critics encoder")
_State = namedtuple("_State", "step key normalizer cvae cost_model context policy offline_contexts")


def pack(state: TrainState) -> Any:
    fields = state._asdict()
    del fields["steering"], fields["reward_model"]  # Such a run has neither.
    fields["policy"] = _Policy._make([*state.policy, fields.pop("taught_encoder")])
    return _State(**fields)


def unpack(stored: Any) -> TrainState:
    model, target_critics, encoder = stored.policy
    policy = ActorCriticState(model, target_critics)
    return TrainState(**stored._asdict() | {"policy": policy, "taught_encoder": encoder})
