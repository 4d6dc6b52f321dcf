"""Stable-Baselines3's SAC, with the sizes and schedule of our continual learner's."""

import gymnasium

from costa_jax.bench.timing import Work
from costa_jax.companions.continual.config import ContinualConfig


def sb3_sac(config: ContinualConfig, steps: int) -> Work:
    from stable_baselines3 import SAC

    (name,) = config.tasks
    model = SAC(
        "MlpPolicy",
        gymnasium.make(name, max_episode_steps=config.horizon),
        learning_starts=0,
        batch_size=config.batch_size,
        train_freq=(1, "episode"),
        gradient_steps=-1,  # One for each step that it has played.
        policy_kwargs={"net_arch": list(config.hidden)},
    )

    def run() -> int:
        before = model._n_updates
        model.learn(steps, reset_num_timesteps=False)
        return model._n_updates - before

    return Work("env steps", run)
