"""Training on a sequence, into a folder."""

import functools
from typing import Any

import jax
from jax import Array

from costa_jax.companions.config import refuse
from costa_jax.companions.continual.agent import ContinualPolicy, make_learner, named_tasks
from costa_jax.companions.continual.config import ContinualConfig
from costa_jax.companions.continual.history import History
from costa_jax.companions.continual.learner import ContinualState
from costa_jax.companions.continual.sequence import Stop, make_sequence
from costa_jax.envs_mjx.env import Env
from costa_jax.envs_mjx.episodes import Scores, at_random, play
from costa_jax.files import PathLike
from costa_jax.jax_defaults import jax_defaults
from costa_jax.runs.companion import (
    Row,
    evaluation_key,
    find_run,
    finish_run,
    read_run,
    write_results,
)

_RANDOM_EPISODES = 32


@jax_defaults()
def train_continual(out: PathLike | None = None, **settings: Any) -> dict[str, Any]:
    """Train one policy on tasks in sequence, or resume the run in `out`.

    Args:
        out: The run's folder. By default, one under `checkpoints`.
        **settings: The flags of `costa continual train`.

    Returns:
        The run's measures, and its folder as `run`.
    """
    settings = named_tasks(settings)
    fresh = ContinualConfig.resolve(settings)
    config, folder = find_run(fresh, settings, out, " ".join(fresh.tasks)[:120], fresh.label)
    stops = make_sequence(config)
    total = len(stops) * config.steps_per_task
    spec = stops[0].env.spec
    costless = " ".join(stop.name for stop in stops if "cost" not in stop.env.tells)
    refuse(
        {
            f"{config.method} has nothing to do with one task; give two or more --tasks": (
                len(stops) == 1 and config.method != "finetune"
            ),
            f"reference_returns needs a number for each of the {len(stops)} tasks": (
                len(config.reference_returns) not in (0, len(stops))
            ),
            f"cost_weight needs costs, and there are none in {costless}": (
                bool(config.cost_weight and costless)
            ),
            f"the tasks have {total:,} steps in all; the limit is 2,000,000,000": total > 2 * 10**9,
        }
    )
    facts = {
        "tasks": [stop.name for stop in stops],
        "obs_size": spec.obs_shape[0],
        "action_size": spec.action_size,
        "bounds": [stop.env.spec.bounds for stop in stops],
    }
    learner = make_learner(config, facts)

    def advance(state: ContinualState) -> tuple[ContinualState, Row]:
        step = int(state.step)
        task, _ = config.place(step, len(stops))
        end = (step // config.turn + 1) * config.turn
        until = min(step + config.log_every, end)
        stop = stops[task]
        state, sums = learner.train(stop.env, stop.task, state, until)
        stop.env.check()
        if until == end < total and not config.together:
            state = learner.change_task(state)
        updates = int(sums.pop("updates"))
        row = {"task": task} | {name: float(x) / updates for name, x in sums.items() if updates}
        policy = ContinualPolicy(config, facts, state)
        seed = (config.seed + 7919 * until) % 2**32
        for prefix, episodes, sampled in (
            ("", config.eval_episodes, True),
            ("mean_action_", 1, False),
        ):
            for index, each in enumerate(policy._scores(stops, episodes, seed, sampled)):
                row |= {f"task{index}/{prefix}{name}": x for name, x in each.items()}
        return state, row | {"return": row[f"task{task}/return"]}

    def init() -> ContinualState:
        return learner.init(jax.random.PRNGKey(config.seed))

    notes = {"random_returns": [_random_return(stop) for stop in stops]}
    finish_run(folder, config, facts, init, advance, total, notes=notes)
    history = History.read(read_run(ContinualConfig, folder.path), config.reference_returns)
    return write_results(folder, {"method": config.label, "step": total, **history.summary()})


def _random_return(stop: Stop) -> float:
    scores = _play_at_random(stop.env, stop.task, evaluation_key(0, _RANDOM_EPISODES))
    return scores.means(stop.env)["return"]


@functools.partial(jax.jit, static_argnums=0)
def _play_at_random(env: Env, task: int, key: Array) -> Scores:
    return Scores.of(play(env, at_random(env.spec), task, key, _RANDOM_EPISODES))
