"""Minari's structured observations and pictures, against Minari's and Gymnasium's own code."""

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

from costa_jax.datasets.exchange import read_dataset
from costa_jax.datasets.expected import Expected

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning:minari"),
    pytest.mark.usefixtures("costa"),
]
ACTIONS = spaces.Box(np.float32([0, -3]), np.float32([8, 1]))
PICTURE = spaces.Box(0, 255, (32, 40, 3), np.uint8)
PAIR = spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)])
NESTED = spaces.Dict(
    [
        ("z", spaces.Box(-1, 1, (2, 3))),
        ("gear", spaces.Discrete(3, start=-1)),
        ("arm", spaces.Dict(pair=PAIR, angle=spaces.Box(-1, 1, ()))),
    ]
)


class Noise(gymnasium.Env):
    action_space = ACTIONS

    def __init__(self, space):
        self.observation_space = space

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {"cost": 0.0}

    def step(self, action):
        return self.observation_space.sample(), 1.0, False, False, {"cost": float(action[0] > 4)}


def record(space, record_infos=True, **options):
    """Two episodes of three steps. Returns the observations after each step, and the actions."""
    limited = gymnasium.wrappers.TimeLimit(Noise(space), 3)
    env = minari.DataCollector(limited, record_infos=record_infos, **options)
    space.seed(0)
    ACTIONS.seed(0)
    actions = [ACTIONS.sample() for _ in range(6)]
    seen = []
    for episode in (actions[:3], actions[3:]):
        env.reset()
        seen += [env.step(action)[0] for action in episode]
    env.create_dataset("lab-v0")
    return seen, np.array(actions)


@pytest.mark.parametrize("space", [NESTED, PAIR, spaces.Discrete(4), spaces.Box(0, 1, (2, 2))])
def test_observations_are_flattened_as_gymnasium_does(space):
    seen, _ = record(space)
    steps = read_dataset("lab-v0").steps
    assert_allclose(steps.next_obs, [spaces.flatten(space, obs) for obs in seen])
    assert_array_equal(steps.obs[1:3], steps.next_obs[:2])


@pytest.mark.parametrize("jpeg_encoding", [True, False])
def test_pictures_are_those_that_minari_decodes(jpeg_encoding, costa, refusal):
    record(spaces.Dict(image=PICTURE, speed=spaces.Box(0, 1, (2,))), jpeg_encoding=jpeg_encoding)
    episodes = [x.observations for x in minari.load_dataset("lab-v0")]
    steps = read_dataset("lab-v0", Expected(takes_pictures=True)).steps
    assert steps.obs.dtype == np.uint8
    assert_array_equal(steps.obs, np.concatenate([x["image"][:-1] for x in episodes]))
    assert_array_equal(steps.next_obs, np.concatenate([x["image"][1:] for x in episodes]))
    speeds = np.concatenate([x["speed"][:-1] for x in episodes])
    assert_array_equal(read_dataset("lab-v0", Expected(obs_key="speed")).steps.obs, speeds)

    assert "observations/image holds pictures" in refusal("import lab lab-v0")
    assert "have image, speed, but no sped" in refusal("import lab lab-v0 --obs-columns sped")
    assert costa("import lab lab-v0 --obs-columns speed")[0] == 0
    assert_array_equal(read_dataset("data").steps.obs, speeds)


def test_a_recording_without_infos_is_told_how_to_get_them(refusal):
    record(PAIR, record_infos=False)
    assert "record_infos=True" in refusal("info lab-v0")


@pytest.mark.parametrize("source", ["lab-v0", "data/lab_0"])
@pytest.mark.parametrize("out", ["b.npz", "b.hdf5", "b-v0 --format minari"])
def test_a_round_trip_keeps_the_action_range(source, out, costa):
    _, actions = record(spaces.Box(0, 1, (2,)))
    for line in ("import lab lab-v0", f"export {source} {out}", f"import again {out.split()[0]}"):
        assert costa(line)[0] == 0
    steps, provenance = read_dataset("data/again_0")
    assert provenance["action_range"] == [[0, -3], [8, 1]]
    assert_allclose(steps.action, (actions - [4, -1]) / [4, 2], atol=1e-6)
    if "minari" in out:
        dataset = minari.load_dataset("b-v0")
        assert dataset.action_space == ACTIONS
        assert_allclose(dataset[0].actions, actions[:3], atol=1e-6)


def test_a_range_given_again_is_not_applied_twice(costa):
    record(PAIR)
    costa("import lab lab-v0")
    costa("import again data/lab_0 --action-range 0,-3 8,1")
    first, second = (read_dataset(f"data/{x}_0").steps.action for x in ("lab", "again"))
    assert_allclose(second, first, atol=1e-6)
