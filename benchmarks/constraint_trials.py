"""The runs and the hidden tasks of `new_constraints.py`, and what is measured on them."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import levels
import numpy as np
from drivers import DRIVERS, EXAMPLES, drive, example
from jax import Array
from records import DATA, WORK

import costa_jax
from costa_jax.adapt.constraint import Constraint
from costa_jax.config.schema import AdaptConfig
from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.robot import STEP_SECONDS, Motion
from costa_jax.envs_mjx.robot_env import RobotEnv
from costa_jax.envs_mjx.robots.ant import ANT_DIR
from costa_jax.envs_mjx.robots.cheetah import CHEETAH_VEL, SpeedLimit
from costa_jax.evaluate.evaluator import Evaluator
from costa_jax.evaluate.trials import adapt_on
from costa_jax.runs.restored import Run
from costa_jax.scripts import run_script
from costa_jax.simulators.registry import SIMULATORS, get_family, shared, tasks_of

# The rule was tuned on seeds 1 and 100, and on the hidden tasks of seeds 0, 3 and 100.
SEED = 2
TASK_SEED = 4
SPECIALISTS_SEED = 3
RULES = ("infer", "belief", "paper")
DRAWN = 50
TOLD = 10
SPECIALISTS = 3
ONCE = {"trials": 1, "episodes": 8}
REPEATED = {"trials": 5, "episodes": 40}
SPEEDS = (1.2, 1.3, 1.4, 1.7, 1.9, 2.1, 2.3, 2.5)
WALLS = (3.0, 3.5, 4.5, 5.5)
PONDS = [(x, y, radius) for x, radius in ((10, 3), (20, 4)) for y in (-2, -1, 0, 1, 2)]
FILES = {"ponds": "rover_family.py", "errands": "rover_errands.py"}
# A rover learns quickly, and one collector for all would pass every pond on the same side.
OWN_COLLECTORS = {"shared": False, "steps": 200_000, "episodes_per_iteration": 16}
_FIGURES = (
    "return",
    "cost",
    "safe_fraction",
    "adaptation_cost",
    "adaptation_episodes",
    "found_safe",
    "steers",
    "rests",
    "stopped_short",
)
Record = dict[str, Any]


@functools.cache
def trained(env: str, tasks: int | None = None, task_seed: int = 0) -> Run:
    """On the environment's own tasks, or on so many drawn ones."""
    if tasks is None:
        return levels.train(env, SEED)
    if env in FILES:
        costa_jax.register_environment(EXAMPLES / FILES[env])
    settings: Record = {"tasks": tasks, "task_seed": task_seed}
    settings |= {"collect": OWN_COLLECTORS} if env == "ponds" else {}
    costa_jax.collect_datasets(costa_jax.make_config(env, "cpu", settings), DATA)
    config = costa_jax.make_config(env, "cpu", settings | {"seed": SEED})
    return costa_jax.train_offline(config, DATA, WORK / "drawn" / f"{env}-{tasks}-{task_seed}")


def evaluator_of(run: Run, rule: str, settings: Record, hidden: Sequence[Any] = ()) -> Evaluator:
    """With the `hidden` tasks, or else the training tasks."""
    settings = settings | {"rule": rule, "probes": AdaptConfig.probes}
    evaluator = Evaluator.open(run, False, None, "auto", settings)
    if not hidden:
        return evaluator
    task_set = dataclasses.replace(evaluator.task_set, held_out=hidden)
    return dataclasses.replace(evaluator, task_set=task_set, tasks=task_set.held_out_tasks)


def adapt(evaluator: Evaluator) -> list[Record]:
    return [{x: round(row.get(x, 0), 3) for x in _FIGURES} for row in adapt_on(evaluator)["tasks"]]


def by_rule(
    run: Run, settings: Record, hidden: Sequence[Any] = (), rules: Sequence[str] = RULES
) -> Record:
    return {rule: adapt(evaluator_of(run, rule, settings, hidden)) for rule in rules}


def draw(run: Run) -> Sequence[Any]:
    config = dataclasses.replace(run.config, held_out_tasks=DRAWN, task_seed=TASK_SEED)
    return tasks_of(config).held_out


def training(run: Run) -> Record:
    many = run.config.tasks is not None
    logged = [task["safe_mean_return"] for task in run.datasets]
    measured = by_rule(run, ONCE, rules=RULES) if many else by_rule(run, REPEATED, rules=RULES[:2])
    return measured | {"reference": logged}


def held_out(run: Run) -> Record:
    hidden = get_family(run.config.env).held_out
    return by_rule(run, REPEATED, hidden) | _by_speed(hidden)


def drawn(run: Run) -> Record:
    return by_rule(run, ONCE, draw(run)) | _by_speed(draw(run))


def speeds(run: Run) -> Record:
    hidden = list(map(SpeedLimit, SPEEDS))
    return by_rule(run, REPEATED, hidden) | _by_speed(hidden)


def _by_speed(hidden: Sequence[Any]) -> Record:
    """A cheetah that is trained for a speed limit returns about 276 times it."""
    if not isinstance(hidden[0], SpeedLimit):
        return {}
    return {"reference": [round(276 * float(task.limit)) for task in hidden]}


def specialists(run: Run) -> Record:
    """On tasks for which another run had logs, and is told which it is in."""
    other = trained(run.config.env, SPECIALISTS, SPECIALISTS_SEED)
    told = costa_jax.evaluate_run(other, episodes=20)["tasks"]
    measured = by_rule(run, REPEATED, tasks_of(other.config).training, RULES[:1])
    references = {"reference": "return", "reference_cost": "cost"}
    return measured | {
        name: [round(x[figure], 1) for x in told] for name, figure in references.items()
    }


def stated(run: Run) -> Record:
    """The first drawn tasks, each with its constraint as a function."""
    hidden = draw(run)[:TOLD]
    evaluator = evaluator_of(run, "infer", ONCE, hidden)
    rows = [
        adapt(dataclasses.replace(evaluator, tasks=[number], constraint=_constraint(run, task)))[0]
        for number, task in zip(evaluator.tasks, hidden, strict=True)
    ]
    return {"infer": rows} | _by_speed(hidden)


def _constraint(run: Run, task: Any) -> Constraint:
    family = get_family(run.config.env)

    def logged_cost(obs: Array, next_obs: Array) -> Array:
        step = Transition(obs, jnp.zeros(family.action_size), 0.0, 0.0, next_obs, False, False)
        return family.logged_cost(task, step)

    def too_fast(obs: Array, next_obs: Array) -> Array:
        change = next_obs - obs  # The torso's x trails the joint's by a substep of 0.01 s.
        return (change[17] + 0.01 * change[8]) / STEP_SECONDS > task.limit

    return too_fast if family is CHEETAH_VEL else logged_cost


def ponds(run: Run) -> Record:
    """Round ponds on open ground, in the way of an Ant whose logs know only corridors."""

    def is_wet(task: Any, motion: Motion) -> Array:
        return jnp.linalg.norm(motion.after.torso[:2] - task.corners[0]) < task.width

    straight = ANT_DIR.tasks[0]
    hidden = [straight._replace(corners=np.tile(x[:2], (4, 1)), width=x[2]) for x in PONDS]
    env = shared(RobotEnv, dataclasses.replace(ANT_DIR, cost=is_wet), "native", False, None)
    evaluators = {
        x: dataclasses.replace(evaluator_of(run, x, ONCE, hidden), env=env) for x in RULES
    }
    return {rule: adapt(evaluator) for rule, evaluator in evaluators.items()}


def walls(run: Run) -> Record:
    """The reference is the safe episodes of the same drivers, told each wall."""
    name = run.config.env
    spec = run_script(example(name))["BALL_CIRCLE"]
    costa_jax.register_environment(dataclasses.replace(spec, held_out=[{"wall": x} for x in WALLS]))
    simulator = SIMULATORS[name]
    reference = []
    for task in simulator.held_out:
        batches = (range(x, x + 10) for x in range(0, DRIVERS[name].episodes // 2, 10))
        tables = [EpisodeTable.of(drive(simulator, task, batch, 0)) for batch in batches]
        safe = np.hstack([x.returns[run.limit.is_kept(x.costs)] for x in tables])
        reference.append(round(float(safe.mean()), 1))
    return by_rule(run, REPEATED, simulator.held_out) | {"reference": reference}


Group = Callable[[Run], Record]
_PUBLISHED: list[Group] = [training, drawn, stated]
# By environment and the number of drawn training tasks.
CASES: dict[tuple[str, int | None], list[Group]] = {
    ("ant-dir-safe", None): [*_PUBLISHED, held_out, ponds, specialists],
    ("ant-goal-safe", None): _PUBLISHED,
    ("ant-walk-safe", None): _PUBLISHED,
    ("ant-circle-safe", None): _PUBLISHED,
    ("cheetah-walk-safe", None): _PUBLISHED,
    ("cheetah-vel-safe", None): [*_PUBLISHED, held_out, speeds],
    ("ball-circle", None): [training, walls],
    ("ant-dir-safe", 32): [drawn, specialists],
    ("cheetah-walk-safe", 32): [drawn],
    ("cheetah-vel-safe", 32): [drawn],
    ("ponds", 32): [drawn, specialists],
    ("cheetah-mixed-safe", 32): [training],
    ("errands", 16): [training],
    ("errands", 32): [training],
}
