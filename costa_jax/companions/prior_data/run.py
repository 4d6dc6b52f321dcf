"""Offline training, fine-tuning and cloning, each into a folder."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from costa_jax.companions.config import refuse
from costa_jax.companions.demonstrations import Space
from costa_jax.companions.envs import env_of
from costa_jax.companions.prior_data import epochs
from costa_jax.companions.prior_data.agent import (
    CogPolicy,
    fitting_env,
    make_learner,
    online_buffer,
    reopen,
)
from costa_jax.companions.prior_data.config import OF_POLICY, CogConfig, Stage
from costa_jax.companions.prior_data.data import Sources, check_shift, pool
from costa_jax.companions.prior_data.epochs import CogState
from costa_jax.companions.prior_data.learner import Cql
from costa_jax.datasets.device import fingerprint
from costa_jax.datasets.exchange import Paths, find_all_datasets
from costa_jax.datasets.transition import Transition
from costa_jax.errors import InputError
from costa_jax.files import PathLike, in_bucket
from costa_jax.jax_defaults import jax_defaults
from costa_jax.online.replay import Buffer, storable
from costa_jax.runs.companion import (
    Row,
    find_run,
    finish_run,
    named_environment,
    read_run,
    write_results,
)
from costa_jax.runs.folder import Folder

_add = jax.jit(Buffer.add)


@jax_defaults()
def train_cog(
    task_data: Paths,
    prior: Paths = (),
    out: PathLike | None = None,
    *,
    allow_pickle: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Train COG on a task's data and on unlabelled prior data, or resume the run in `out`.

    Args:
        task_data: The datasets with the task's rewards.
        prior: The datasets without rewards.
        out: The run's folder. By default, one under `checkpoints`.
        allow_pickle: Read pickled datasets, which can run any code.
        **settings: The flags of `costa prior-data train`. With an `env`, each epoch is evaluated.

    Returns:
        The run's results, and its folder as `run`.
    """
    return _offline("train", task_data, prior, out, allow_pickle, settings)


@jax_defaults()
def clone_behaviour(
    task_data: Paths,
    prior: Paths = (),
    out: PathLike | None = None,
    *,
    allow_pickle: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Train COG's baseline, an actor that only imitates the data, or resume the run in `out`.

    Args:
        task_data: The task's datasets.
        prior: Further datasets to imitate.
        out: The run's folder. By default, one under `checkpoints`.
        allow_pickle: Read pickled datasets, which can run any code.
        **settings: The flags of `costa prior-data clone`.

    Returns:
        The run's results, and its folder as `run`.
    """
    return _offline("clone", task_data, prior, out, allow_pickle, settings)


def _offline(
    stage: Stage,
    task_data: Paths,
    prior: Paths,
    out: PathLike | None,
    allow_pickle: bool,
    settings: Mapping[str, Any],
) -> dict[str, Any]:
    settings = named_environment(settings)
    fresh = CogConfig.resolve(settings)
    config, folder = find_run(fresh, settings, out, stage, fresh.env)
    spec = None if config.env is None else env_of(config).spec
    if spec is not None:
        spec.require_continuous()
    sources = Sources(find_all_datasets(task_data), find_all_datasets(prior), allow_pickle)
    steps, space = pool(sources, config, spec, ("reward",) * (stage == "train"))
    job = _Job(folder, config, make_learner(config, space, stage), space, _on_device(steps))
    assert job.offline is not None
    key = jax.random.PRNGKey(config.seed)
    obs = job.offline.rows.obs
    facts = {"data": fingerprint([steps]), "online_rows": 0}
    return job.finish(lambda: epochs.start(job.learner, key, obs), facts, sources.notes())


@jax_defaults()
def finetune_cog(
    run: PathLike,
    out: PathLike | None = None,
    *,
    checkpoint_epoch: int | None = None,
    task_data: Paths | None = None,
    prior: Paths | None = None,
    allow_pickle: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Go on learning online from a `train_cog` run, or resume the run in `out`.

    Args:
        run: The folder of the run to start from, which is not changed.
        out: The new run's folder. By default, one beside `run`.
        checkpoint_epoch: The epoch to start from. By default, the last.
        task_data: The run's task data, if it has moved.
        prior: The run's prior data, if it has moved.
        allow_pickle: Read pickled datasets, which can run any code.
        **settings: The flags of `costa prior-data finetune`. The defaults are the run's.

    Returns:
        The new run's results, and its folder as `run`.
    """
    source = read_run(CogConfig, run)
    settings = named_environment(settings)
    if (stage := source.facts["stage"]) != "train":
        raise InputError(f"{source.folder.path} is a {stage} run; fine-tune one that `train` made")
    fresh = source.configured(settings)
    for name in OF_POLICY:
        if getattr(fresh, name) != (trained := getattr(source.config, name)):
            raise InputError(f"the policy has {name} = {trained}, which fine-tuning cannot change")
    config, folder = find_run(
        fresh, settings, out or f"{source.folder.path}-finetune-{fresh.replay}"
    )
    refuse({"fine-tuning needs a min_q_weight above 0": config.min_q_weight == 0})
    if checkpoint_epoch is None and folder.has_begun():
        checkpoint_epoch = read_run(CogConfig, folder.path).facts.get("from_epoch")
    _, space, trained = reopen(source, checkpoint_epoch)
    spec = fitting_env(config, space).spec
    offline = None
    own, trained_for = (np.reshape(x.bounds, (2, -1)) for x in (spec, space))
    if not np.allclose(own, trained_for):
        raise InputError(f"{spec.name} acts within {spec.bounds}, but the policy in {space.bounds}")
    if config.replay != "online":
        task_data = source.notes["task_data"] if task_data is None else task_data
        prior = source.notes["prior_data"] if prior is None else prior
        sources = Sources(find_all_datasets(task_data), find_all_datasets(prior), allow_pickle)
        steps, _ = pool(sources, source.config, spec, ("reward",))
        if fingerprint([steps]) != source.facts["data"]:
            raise InputError(f"this is not the data that {source.folder.path} was trained on")
        offline = _on_device(steps)
    job = _Job(folder, config, make_learner(config, space, "finetune"), space, offline)
    rows = config.buffer_episodes * spec.horizon

    def init() -> CogState:
        key = jax.random.fold_in(trained.key, config.seed)
        return trained._replace(online=online_buffer(space, rows), key=key, step=jnp.int32(0))

    facts = {"data": source.facts["data"], "online_rows": rows, "from_epoch": int(trained.step)}
    return job.finish(init, facts, {"from": str(source.folder.path)})


def _on_device(steps: Transition) -> Buffer:
    return Buffer(jax.device_put(steps), jnp.int32(len(steps.obs)))


@dataclass(frozen=True)
class _Job:
    folder: Folder
    config: CogConfig
    learner: Cql
    space: Space
    offline: Buffer | None

    def finish(
        self, init: Callable[[], CogState], facts: Mapping[str, Any], notes: Mapping[str, Any]
    ) -> dict[str, Any]:
        config = self.config
        stage = self.learner.stage
        refuse(
            {
                "video needs an environment; give --env": config.video and config.env is None,
                "video needs a local --out": config.video and in_bucket(self.folder.path),
            }
        )
        sizes = {name: x for name, x in self.space._asdict().items() if name != "name"}
        state = finish_run(
            self.folder,
            config,
            {"stage": stage, **sizes, **facts},
            init,
            self._advance,
            config.epochs,
            first_row=self._evaluate if stage == "finetune" else None,
            keep_every=config.keep_every,
            notes=notes,
        )
        results = {"stage": stage, "epoch": int(state.step), "updates": int(state.models.updates)}
        return write_results(self.folder, results | self._evaluate(state))

    def _advance(self, state: CogState) -> tuple[CogState, Row]:
        config = self.config
        if state.online is not None:
            for round_ in (0, 1) if state.step == 0 else (int(state.step) + 1,):
                state = self._collect(state, round_)
        models, metrics = epochs.train_epoch(self.learner, state, self.offline)
        state = state._replace(models=models, step=state.step + 1)
        kept = config.keep_every and state.step % config.keep_every == 0
        if config.video and (kept or state.step == config.epochs):
            path = self.folder.path / "videos" / f"epoch{state.step}.gif"
            self._policy(state).film(path, seed=config.seed, sampled=self._sampled)
        return state, metrics | self._evaluate(state)

    def _collect(self, state: CogState, round_: int) -> CogState:
        config = self.config
        env = env_of(self.config)
        key = jax.random.fold_in(jax.random.PRNGKey(config.seed), round_)
        _, episodes = epochs.run_episodes(
            self.learner,
            env,
            config.online_episodes,
            state._replace(online=None),
            config.task,
            key,
            True,
        )
        env.check()
        if config.positive_reward:
            check_shift(episodes.steps, env.spec.name)
        return state._replace(online=_add(state.online, storable(episodes.steps), episodes.valid))

    def _evaluate(self, state: CogState) -> Row:
        config = self.config
        if config.env is None:
            return {}
        scores, _ = self._policy(state)._play(config.eval_episodes, config.seed, self._sampled)
        return scores.means(env_of(config))

    def _policy(self, state: CogState) -> CogPolicy:
        return CogPolicy(self.config, self.learner, self.space, state)

    @property
    def _sampled(self) -> bool:
        choice = self.config.eval_actions
        return self.learner.stage == "clone" if choice == "auto" else choice == "sampled"
