"""Logs of OGBench's scripted policies at the drawer."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ogbench.manipspace.oracles.markov.cube_markov import CubeMarkovOracle
from ogbench.manipspace.oracles.markov.drawer_markov import DrawerMarkovOracle
from ogbench.manipspace.oracles.markov.window_markov import WindowMarkovOracle

from costa_jax.companions.worlds.drawer import OPEN, SHUT, Drawer
from costa_jax.datasets.storage import Log, write_log
from costa_jax.datasets.transition import Transition

Info = dict[str, Any]
_NOISE = 0.2
_MOST_ACTION = 0.9  # A squashed policy cannot copy an action that lies on its bound.
_OUT_OF_REACH = 0.5  # So that the script never lets go.
_WINDOW_OPEN = 0.2


class Script(NamedTuple):
    shut: bool  # At the start.
    oracle: Any
    target: Callable[[Info], Info]  # Of the first step's info.
    steps: int  # At most.


class _AcrossTheDrawer(CubeMarkovOracle):
    def shortest_yaw(self, eff_yaw: float, obj_yaw: float) -> float:
        """Along the drawer, the fingers would land on its rim."""
        return super().shortest_yaw(eff_yaw, obj_yaw, n=2)


def _lift(info: Info) -> Info:
    x, y, _ = info["privileged/block_0_pos"]
    return {
        "privileged/target_block_pos": np.array([x, y, _OUT_OF_REACH]),
        "privileged/target_block_yaw": info["privileged/block_0_yaw"],
    }


def _slide_drawer(info: Info) -> Info:
    (slide,) = info["privileged/drawer_pos"]
    way = np.array([0, 2 * slide - OPEN - SHUT, 0])
    return {"privileged/target_drawer_handle_pos": info["privileged/drawer_handle_pos"] + way}


def _slide_window(info: Info) -> Info:
    (slide,) = info["privileged/window_pos"]
    way = np.array([_WINDOW_OPEN * (slide < _WINDOW_OPEN / 2) - slide, 0, 0])
    return {"privileged/target_window_handle_pos": info["privileged/window_handle_pos"] + way}


GRASP = Script(False, _AcrossTheDrawer, _lift, 40)
OPEN_DRAWER = Script(True, DrawerMarkovOracle, _slide_drawer, 50)
SHUT_DRAWER = OPEN_DRAWER._replace(shut=False)
MOVE_WINDOW = Script(True, WindowMarkovOracle, _slide_window, 50)
# Distractors leave from where a policy has to decide, as in the maze.
_PRIOR = 4 * [OPEN_DRAWER] + 3 * [SHUT_DRAWER] + 3 * [MOVE_WINDOW]


def write_data(folder: Path, seed: int, episodes: int) -> None:
    """`task.npz` grasps from the open drawer. `prior.npz` never touches the cube."""
    rng = np.random.default_rng(seed)
    scenes = {shut: Drawer(shut) for shut in (False, True)}
    prior = [_PRIOR[index % len(_PRIOR)] for index in range(3 * episodes)]
    for name, scripts in {"task": episodes * [GRASP], "prior": prior}.items():
        rows = [row for script in scripts for row in play(scenes[script.shut], script, rng)]
        columns = (np.array(column) for column in zip(*rows, strict=True))
        steps = Transition(*(x if x.dtype == bool else x.astype(np.float32) for x in columns))
        write_log(folder / f"{name}.npz", Log(steps, {}))


def play(scene: Drawer, script: Script, rng: np.random.Generator) -> Iterator[tuple[Any, ...]]:
    """One episode's rows, in the order of a `Transition`."""
    obs, info = scene.reset(seed=int(rng.integers(2**31)))
    target = script.target(info)
    oracle = script.oracle(env=scene)
    oracle.reset(obs, info)
    # Where it withdraws to, which it has drawn from NumPy's global generator.
    oracle._final_pos = rng.uniform(*scene._arm_sampling_bounds)
    oracle._final_yaw = rng.uniform(-np.pi, np.pi)
    for time in range(1, script.steps + 1):
        action = oracle.select_action(obs, info | target)
        action += _NOISE * rng.standard_normal(action.shape)
        action = np.clip(action, -_MOST_ACTION, _MOST_ACTION)
        next_obs, reward, _, _, info = scene.step(action)
        yield obs, action, reward, 0.0, next_obs, False, oracle.done or time == script.steps
        if oracle.done:
            return
        obs = next_obs
