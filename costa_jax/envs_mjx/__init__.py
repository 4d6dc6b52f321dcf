"""Environments: the `Env` contract, families of tasks, physics back ends and the rollout."""


def register_with_gymnasium(name: str) -> None:
    import gymnasium

    entry_point = "costa_jax.envs_mjx.gymnasium_env:SafeEnv"
    gymnasium.register(f"costa_jax/{name}-v0", entry_point, kwargs={"name": name})
