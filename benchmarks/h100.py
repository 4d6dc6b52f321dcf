"""Compile default jobs for an H100, without one, and count its kernels and its memory.

Run it with `make h100`, which installs the compiler. Nothing is launched, so nothing is timed.
It takes up where it stopped; to count anew, delete its record.
"""

import argparse
import json
import os
from collections.abc import Callable
from importlib.metadata import distribution, version
from typing import Any
from unittest import mock

# Machine code is not counted, so it is not optimised.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = (
    f"--xla_gpu_cuda_data_dir={distribution('nvidia-cuda-nvcc').locate_file('nvidia/cu13')} "
    "--xla_backend_optimization_level=0 --xla_gpu_disable_gpuasm_optimizations=true"
)

import jax
import numpy as np
from jax.experimental import topologies
from launches import Program
from records import RECORDS, commit

from costa_jax import make_config
from costa_jax.adapt.agent import Agent
from costa_jax.adapt.rule import make_rule
from costa_jax.bench.workloads import random_data, start_keys
from costa_jax.collect import loop as collection
from costa_jax.config.loading import ENVIRONMENT_NAMES
from costa_jax.config.settings import override
from costa_jax.datasets.payoffs import Payoffs
from costa_jax.datasets.planning import Planning
from costa_jax.evaluate.simulation import adapt_batch
from costa_jax.files import write_json
from costa_jax.report.tables import print_markdown
from costa_jax.runs.memory import peak_bytes
from costa_jax.simulators.registry import get_family, make_robot_env
from costa_jax.train.problem import Problem
from costa_jax.train.sampler import Sampler
from costa_jax.train.step_loop import steps_ahead
from costa_jax.train.trainer import Trainer

RECORD = RECORDS / "compiled-h100.json"
CARD = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
runtime_version { major: 13 }
dnn_version_info { major: 9 minor: 12 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  device_memory_size: 85000000000  memory_bandwidth: 3350000000000  l2_cache_size: 52428800
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}
"""
Counts = dict[str, Any]


class Job:
    """The programs of `costa run ENV`, from the shapes of their arguments."""

    def __init__(self, name: str) -> None:
        card = topologies.get_topology_desc("h100", "cuda", target_config=CARD, topology="1x1x1")
        self.sharding = jax.sharding.SingleDeviceSharding(card.devices[0])
        self.config = config = make_config(name, "accelerator")
        self.env = make_robot_env(name, "mjx")
        problem = Problem.of(get_family(name))
        self.tasks = np.arange(problem.tasks)
        payoffs = Payoffs(name == "cheetah-mixed-safe", 0.0, 1.0, (1.0,) * problem.tasks)
        ends = ((end,) * problem.action_size for end in (-1.0, 1.0))
        problem = problem.replace(planning=Planning(0, (), *ends), payoffs=payoffs)
        kept = config.collect.kept_episodes
        self.data = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(_longer(x.shape, kept), x.dtype),
            random_data(override(config, {"collect.kept_episodes": 1})),
        )
        self.trainer = Trainer.of(config, problem, self.data.spent.shape[1])
        self.state = jax.eval_shape(self.trainer.stages.init)

    def collection(self) -> Counts:
        config = self.config.collect
        groups = self.tasks.reshape((1, -1) if config.shared else (-1, 1))
        learner = collection.COLLECTORS[config.algo](config, self.env, groups.shape[1])
        keys = start_keys(len(groups))
        states = jax.eval_shape(jax.vmap(learner.init), keys)
        inputs = states, self.env.tasks(groups), keys, np.ones(len(groups), bool)
        return self._rollout(collection._iterate.lower(learner, *self._on_card(inputs)))

    def training(self) -> Counts:
        inputs = self._on_card((self.trainer, self.state, self.data))
        program, memory = _compile(Trainer.train_chunk.lower(*inputs))
        loops = {x.origin: x for x in program.loops() if x.trips is None}
        kernels = {}
        for phase in self.trainer.phases:
            # The outer loop draws a block of steps, and the inner one takes them.
            name = " and ".join(phase.stages)
            outer = f"jit(train_chunk)/{name}/while"
            nested = loops[outer], loops[f"{outer}/body/while"]
            block, step = (program.each_pass(x).total() for x in nested)
            kernels[name] = round(step + (block - step) / self._steps_ahead(phase.stages))
        return {"kernels": kernels, "bytes": memory}

    def adaptation(self) -> Counts:
        config = self.config.adapt
        agent = jax.eval_shape(lambda x: Agent.of(self.trainer, x, config), self.state)
        tasks = self.tasks.repeat(config.trials)[: config.parallel_episodes]
        rule = make_rule(agent, config, self.env.spec.limit)
        inputs = rule, self.env.tasks(tasks), start_keys(len(tasks))
        return self._rollout(adapt_batch.lower(self.env, *self._on_card(inputs)))

    def _steps_ahead(self, stages: tuple[str, ...]) -> int:
        def draw(state: Any, data: Any) -> Any:
            return self.trainer.draw(state, Sampler(data, state.normalizer), stages, state.step)

        return steps_ahead(jax.eval_shape(draw, self.state, self.data))

    def _rollout(self, lowered: jax.stages.Lowered) -> Counts:
        program, memory = _compile(lowered)
        steps = [x for x in program.loops() if x.trips == self.env.spec.horizon]
        step = max(steps, key=lambda x: program.each_pass(x).total())
        # Of the loops of unknown length, only the solver has another inside, its line search.
        solver = next(x for x in program.loops(step) if x.trips is None and any(program.loops(x)))
        kernels = {"step": program.each_pass(step), "solver pass": program.each_pass(solver)}
        return {"kernels": {name: x.total() for name, x in kernels.items()}, "bytes": memory}

    def _on_card(self, tree: Any) -> Any:
        shapes = jax.eval_shape(lambda x: x, tree)
        return jax.tree.map(lambda x: x.update(sharding=self.sharding), shapes)


def _longer(shape: tuple[int, ...], times: int) -> tuple[int, ...]:
    """Of a dataset's column with so many times the episodes."""
    return tuple(size * times if axis == 1 else size for axis, size in enumerate(shape))


def _compile(lowered: jax.stages.Lowered) -> tuple[Program, int]:
    compiled = lowered.compile()
    return Program(compiled.as_text() or ""), peak_bytes(compiled)


PROGRAMS: dict[str, Callable[[Job], Counts]] = {
    x.__name__: x for x in (Job.collection, Job.training, Job.adaptation)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    one_of_each = ["cheetah-walk-safe", "ant-dir-safe"]
    parser.add_argument("--envs", nargs="+", choices=ENVIRONMENT_NAMES, default=one_of_each)
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=PROGRAMS)
    arguments = parser.parse_args()
    record: Counts = {"commit": commit(), "jax": version("jax")}
    record |= json.loads(RECORD.read_bytes()) if RECORD.exists() else {}
    rows = []
    with mock.patch("jax.default_backend", lambda: "gpu"):
        for env in arguments.envs:
            counts = record.setdefault(env, {})
            for name in arguments.programs:
                if name not in counts:
                    counts[name] = PROGRAMS[name](Job(env))
                    write_json(RECORD, record)
                kernels = ", ".join(f"{x} {n}" for x, n in counts[name]["kernels"].items())
                memory = f"{counts[name]['bytes'] / 1e9:.2f}"
                rows.append({"Environment": env, "Program": name, "Kernels": kernels, "GB": memory})
    print_markdown(rows)


if __name__ == "__main__":
    main()
