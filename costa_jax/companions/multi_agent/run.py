"""Training a team into a folder."""

from typing import Any

import jax
import numpy as np

from costa_jax.companions.config import refuse
from costa_jax.companions.multi_agent.config import TeamConfig
from costa_jax.companions.multi_agent.envs import team_env
from costa_jax.companions.multi_agent.ppo import TeamPpo, TeamState
from costa_jax.companions.multi_agent.team import Team
from costa_jax.files import PathLike
from costa_jax.jax_defaults import jax_defaults
from costa_jax.runs.companion import Row, find_run, finish_run, named_environment, write_results


@jax_defaults()
def train_team(out: PathLike | None = None, **settings: Any) -> dict[str, Any]:
    """Train a team of agents, or resume the run in `out`.

    Args:
        out: The run's folder. By default, one under `checkpoints`.
        **settings: The flags of `costa multi-agent train`.

    Returns:
        The team's greedy evaluation, and its folder as `run`.
    """
    settings = named_environment(settings)
    fresh = TeamConfig.resolve(settings)
    config, folder = find_run(fresh, settings, out, fresh.env, fresh.method)
    env = team_env(config)
    unlimited = config.lagrangian and env.spec.cost_limit is None
    refuse({f"lagrangian needs a cost limit, and {config.env} has none": unlimited})
    learner = TeamPpo(config.for_compiling(), env)

    def advance(state: TeamState) -> tuple[TeamState, Row]:
        rows: list[Row] = []
        while len(rows) < config.eval_every and state.step < config.steps:
            state, metrics, scores = learner.iterate(state)
            rows.append(metrics | scores.means(env))
        key = jax.random.fold_in(jax.random.PRNGKey(config.seed), state.iteration)
        scores, _ = learner.evaluate(state, key, config.eval_episodes, False)
        if config.lagrangian and scores.costs.max() <= env.spec.limit.total:
            state = state.vet()
        greedy = scores.means(env)
        row = {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
        return state, row | {f"greedy_{name}": value for name, value in greedy.items()}

    def init() -> TeamState:
        return learner.init(jax.random.PRNGKey(config.seed))

    state = finish_run(folder, config, env.spec.facts(), init, advance, config.steps)
    results = Team(learner, state.for_playing()).evaluate(config.eval_episodes, seed=config.seed)
    return write_results(folder, results)
