"""Environments: the `Env` contract, families of tasks, physics back ends and the rollout."""
