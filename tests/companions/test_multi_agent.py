import dataclasses
import itertools
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm

import costa_jax
from costa_jax.companions.multi_agent.config import TeamConfig
from costa_jax.companions.multi_agent.envs import team_env
from costa_jax.companions.multi_agent.games.predator_prey import Board, PredatorPrey
from costa_jax.companions.multi_agent.games.view import TeamEnv, TeamSpec
from costa_jax.companions.multi_agent.graph import CoordinationGraph
from costa_jax.companions.multi_agent.ppo import TeamPpo
from costa_jax.datasets.normalizer import Normalizer
from costa_jax.envs_mjx.env import Outcome
from costa_jax.runs.folder import Folder
from costa_jax.trees import where_rows
from tests.companions.helpers import assert_resumes_exactly, costa, drawn_like, refusal, state_like
from tests.marks import slow

KEY = jax.random.PRNGKey(0)
MOVES = [(1, 0), (0, -1), (-1, 0), (0, 1), (0, 0)]
ECHO = "tests.companions.toy_envs"
ON_ECHO = (
    f"multi-agent train --env {ECHO} --preset smoke --horizon 2 --steps 2000 --agent-steps 128 "
    "--epochs 4 --eval-every 99 --eval-episodes 64 --learning-rate 0.02 --entropy-weight 0"
)


class Dice(TeamEnv):
    """Three agents see noise, and may take actions where it is positive. Episodes end at random."""

    def __init__(self, discrete):
        self.spec = TeamSpec("dice", 6, (4,), 4, discrete, agents=3)

    def reset(self, keys, tasks):
        return keys

    def observe(self, keys):
        noise = jax.vmap(lambda key: jax.random.normal(key, (3, 4)))(keys)
        largest = jax.nn.one_hot(noise.argmax(axis=-1), 4, dtype=bool)
        return self.spec.view(noise)._replace(legal=(noise > 0) | largest)

    def step(self, keys, action, tasks, active):
        keys = where_rows(active, jax.vmap(jax.random.fold_in, (0, None))(keys, 99), keys)
        reward = action.reshape(len(action), -1).sum(axis=1) * 1.0 * active
        over = active & (self.observe(keys).obs[:, 0, 0] > 0.7)
        return keys, Outcome(reward, 0 * reward, over, active & False)


def learner_with(discrete=True, **settings):
    learner = TeamPpo(TeamConfig.resolve({"preset": "smoke", **settings}), Dice(discrete))
    state = state_like(jax.eval_shape(learner.init, KEY))
    return learner, state._replace(normalizer=Normalizer.identity(4))


def python_step(size, predators, prey, actions, draws):
    """The rules as they are written. A captured prey is None."""

    def shifted(cell, move):
        return cell[0] + MOVES[move][0], cell[1] + MOVES[move][1]

    def hunters(cell):
        return sum(shifted(cell, move) in predators for move in range(4))

    def is_free(cell):
        return min(cell) >= 0 and max(cell) < size and cell not in predators + prey

    reward = -0.1
    for index, action in enumerate(actions):
        if is_free(target := shifted(predators[index], action)):
            predators[index] = target
    for index, cell in enumerate(prey):
        if cell is None:
            continue
        if hunters(cell) >= 2:
            reward, prey[index] = reward + 10, None
            continue
        reward -= hunters(cell)
        safe = [shifted(cell, move) for move in draws[index] if not hunters(shifted(cell, move))]
        if safe and is_free(safe[0]):
            prey[index] = safe[0]
    return reward


def python_obs(size, predators, prey, clock):
    def window(row, column, pieces):
        return [(row + a, column + b) in pieces for a in range(-2, 3) for b in range(-2, 3)]

    return [
        [*np.divide(x, size - 1), *window(*x, prey), clock, *window(*x, predators)]
        for x in predators
    ]


def test_predator_prey_equals_plain_python():
    game, rng, rewards = PredatorPrey(6, 5, 9, 40), np.random.default_rng(0), []
    advance, observe, boards = (
        jax.jit(game.advance),
        jax.jit(game._see),
        game.reset(jax.random.split(KEY, 25), None),
    )
    for row in range(25):
        board = jax.tree.map(lambda x, row=row: x[row], boards)
        predators, prey = ([tuple(x) for x in cells.tolist()] for cells in board[:2])
        assert len({*predators, *prey}) == 14
        assert min(abs(a - c) + abs(b - d) for a, b in predators for c, d in prey) >= 2
        for time in range(1, 41):
            actions, draws = rng.integers(5, size=5), rng.integers(5, size=(9, 5))
            board, reward = advance(board, actions, draws)
            rewards.append(python_step(6, predators, prey, actions, draws))
            assert reward == pytest.approx(rewards[-1], abs=1e-5)
            np.testing.assert_allclose(
                observe(board), python_obs(6, predators, prey, time / 40), atol=1e-6
            )
    assert min(rewards) < -2 < 9 < max(rewards)


def test_prey_move_with_the_stated_odds_and_the_game_ends_when_it_should():
    game, keys = PredatorPrey(9, 2, 1, 2), jax.random.split(KEY, 4000)

    def step(predators, time):
        one = jnp.array(predators), jnp.array([(4, 4)]), jnp.int32(time)
        boards = Board(*(jnp.repeat(x[None], 4000, 0) for x in one), keys)
        return jax.jit(game.step)(boards, jnp.full((4000, 2), 4), None, jnp.ones(4000, bool))

    boards, outcome = step([(0, 0), (8, 8)], 0)
    shares = [np.mean(np.all(boards.prey[:, 0] - 4 == np.array(move), axis=1)) for move in MOVES]
    np.testing.assert_allclose(shares, [0.175] * 4 + [0.3], atol=0.025)
    assert not outcome.terminated.any()
    assert step([(0, 0), (8, 8)], 1)[1].terminated.all()
    assert step([(3, 4), (4, 5)], 0)[1].terminated.all()


@pytest.mark.parametrize("attention", ["general", "dot", "diff", "identity", "uniform"])
def test_the_graph_is_the_formula(attention):
    graph = CoordinationGraph(TeamConfig.resolve({"preset": "smoke", "attention": attention}))
    obs = np.random.default_rng(0).normal(size=(2, 2, 3, 4))
    variables = drawn_like(jax.eval_shape(graph.init, KEY, obs))
    params, x = jax.device_get(variables["params"]), obs[1, 0]
    for layer in params["encoder"].values():
        x = np.tanh(x @ layer["layer_0"]["kernel"] + layer["layer_0"]["bias"])
    w, own = params.get("attention"), x
    score = {
        "general": lambda i, j: x[i] @ w @ x[j],
        "dot": lambda i, j: x[i] @ x[j],
        "diff": lambda i, j: np.tanh(w @ np.abs(x[i] - x[j])),
        "identity": lambda i, j: 1e3 * (i == j),
        "uniform": lambda i, j: 0,
    }[attention]
    weights = softmax([[score(i, j) for j in range(3)] for i in range(3)], axis=1)
    for layer in (params["gcn_0"], params["gcn_1"]):
        x = np.tanh(weights @ x @ layer["kernel"] + layer["bias"])
    found = jax.tree.map(lambda x: np.asarray(x)[1, 0], jax.jit(graph.apply)(variables, obs))
    chex.assert_trees_all_close(found, (own + x, weights), atol=1e-5)


FORMS = itertools.product(["centralised", "dicg-de", "dicg-ce"], [False, True], [False, True])
# Between them, these make each choice.


@pytest.mark.slow
@pytest.mark.parametrize(("method", "lstm", "discrete"), FORMS)
def test_each_form_replays_what_it_did_obeys_masks_and_trains_every_parameter(
    method, lstm, discrete
):
    options = {"state_include_actions": lstm, "layer_normalization": discrete, "share_std": lstm}
    options |= {
        "aggregator": "direct" if lstm else "sum",
        "attention": "diff" if lstm else "general",
    }
    learner, state = learner_with(discrete, method=method, lstm=lstm, **options)

    @jax.jit
    def run(state):
        rows = learner.play(state, KEY, 8, sampled=True, refill=True)
        batch = learner.label(state, rows)
        view, first = batch.obs
        choices = learner.policy.replay(state.policy.params, view, batch.action, first)
        after, _ = learner.ppo.step(state[:2], batch, rows.valid)
        return batch, choices.log_prob(batch.action), after

    batch, replayed, after = jax.device_get(run(state))
    view, first = batch.obs
    assert len({tuple(row) for row in first}) > 3
    np.testing.assert_allclose(replayed, batch.log_prob, atol=1e-4)
    if discrete:
        assert np.take_along_axis(view.legal, batch.action[..., None], -1).all()
        assert not view.legal.all()
    for old, new in zip(state[:2], after, strict=True):
        assert all(
            jax.tree.leaves(jax.tree.map(lambda a, b: np.any(a != b), old.params, new.params))
        )


@pytest.mark.parametrize("centring", ["batch", slow("episode")])
def test_padding_changes_nothing_and_returns_are_monte_carlo(centring):
    learner, state = learner_with(method="dicg-de", lstm=True, center_adv=centring, discount=0.5)
    rows = jax.device_get(learner.evaluate(state, KEY, 8, True)[1])
    valid, steps = np.asarray(rows.valid), rows.steps
    assert not valid.all()

    def spoil(x):
        return np.where(valid.reshape(8, 6, *[1] * (x.ndim - 2)), x, 50)

    view = steps.obs._replace(obs=spoil(steps.obs.obs))
    junk = steps._replace(obs=view, next_obs=spoil(steps.next_obs), reward=spoil(steps.reward))
    learn = jax.jit(
        lambda rows: (
            batch := learner.label(state, rows),
            learner.ppo.step(state[:2], batch, valid),
        )
    )
    batch, clean = jax.device_get(learn(rows))
    spoilt = rows._replace(
        steps=junk, extras=rows.extras._replace(log_prob=spoil(rows.extras.log_prob))
    )
    chex.assert_trees_all_close(learn(spoilt)[1], clean, atol=1e-6)

    ended = np.asarray(steps.terminated).any(axis=1)
    np.testing.assert_allclose(
        batch.value_target[ended, 0], steps.reward[ended] @ 0.5 ** np.arange(6), rtol=1e-5
    )
    row_means = np.mean(np.asarray(batch.advantage), axis=1, where=valid)
    assert batch.advantage[valid].mean() == pytest.approx(0, abs=1e-5)
    assert (np.abs(row_means).max() < 1e-4) == (centring == "episode")


def test_the_entropy_methods_put_the_bonus_in_one_place_each():
    how = {"method": "decentralised", "center_adv": "none", "discount": 0.0, "minibatches": 1}
    player, state = learner_with(False, **how)
    _, rows = player.evaluate(state, KEY, 2, True)

    def measure(**settings):
        learner = TeamPpo(dataclasses.replace(player.config, **settings), player.env)

        def run(state, rows):
            batch = learner.label(state, rows)
            unpaid = batch._replace(advantage=0 * batch.advantage)
            _, metrics = learner.update(state, unpaid, rows.valid, KEY)
            return batch.value_target.mean(where=rows.valid), -metrics["policy_loss"]

        return np.array(jax.jit(run)(state, rows))

    plain = measure(entropy_method="no_entropy")
    entropy = norm(0, np.exp(state.policy.params["params"]["log_std"])).entropy().sum()
    np.testing.assert_allclose(measure(entropy_method="max") - plain, [0.1 * entropy, 0], atol=1e-5)
    softened = 0.1 * np.log1p(np.exp(entropy))
    np.testing.assert_allclose(measure(softplus_entropy=True) - plain, [0, softened], atol=1e-5)


@pytest.mark.slow
@pytest.mark.accelerator
def test_the_lstm_solves_a_pettingzoo_task_that_needs_memory(capsys):
    results = costa(capsys, f"{ON_ECHO} --lstm --out lstm", "--env-options", '{"leaves": true}')
    assert results["return"] == 1
    assert f"give --env {ECHO}" in refusal(capsys, "multi-agent eval lstm")

    team, cues = costa_jax.load_team("lstm", env=ECHO), np.float32([[[-1], [-1]], [[1], [1]]])
    legal = np.tile([True, True, False], (2, 2, 1))
    first = team.act(cues, legal=legal, key=KEY)
    second = team.act(0 * cues, first.memory, legal=legal)
    assert second.action[:, 0].tolist() == [0, 1]
    np.testing.assert_allclose(second.attention.sum(axis=-1), 1, rtol=1e-5)
    actions = np.stack([first.action, second.action], axis=1)
    log_prob, _ = team.replay(
        np.stack([cues, 0 * cues], 1), actions, legal=np.stack([legal] * 2, 1)
    )
    np.testing.assert_allclose(log_prob[:, 1], np.log(second.probs.max(-1)).sum(-1), atol=1e-5)


@pytest.mark.slow
def test_a_policy_without_memory_fails_that_task_and_a_stuck_agent_is_refused(capsys):
    stuck = refusal(capsys, f"{ON_ECHO} --out mlp", "--env-options", '{"stuck": true}')
    assert "agent a with no legal action" in stuck
    assert costa(capsys, f"{ON_ECHO} --out mlp --env-options {{}}")["return"] < 0.7


@pytest.mark.slow
def test_a_run_resumes_exactly(monkeypatch):
    how = {"preset": "smoke", "steps": 144, "standardize": True, "checkpoint_seconds": 0}
    assert_resumes_exactly(monkeypatch, lambda out: costa_jax.train_team(out, **how), 2)


@pytest.mark.parametrize("backend", ["native", slow("mjx")])
def test_each_agent_of_the_ant_drives_and_sees_one_leg(backend):
    game = team_env(TeamConfig(env="ant-dir-safe", backend=backend))
    assert [*game.spec.facts().values()][2:] == [4, 7 + 2 + 6 + 2 + 4, 2, False, 25]
    keys, everyone = jnp.tile(KEY, (5, 1)), jnp.ones(5, bool)
    hips = jnp.eye(5, 4)[..., None] * jnp.array([1.0, 0])
    tasks = game.tasks([0] * 5)
    state, outcome = jax.jit(lambda: game.step(game.reset(keys, tasks), hips, tasks, everyone))()
    speeds = game.observe(state).obs[..., 15]
    assert np.argmax(speeds[:4] - speeds[4], axis=1).tolist() == [0, 1, 2, 3]
    assert outcome.cost.tolist() == [0] * 5


class Toll(TeamEnv):
    """Each agent earns 1 by action 1, and the first pays a cost of 1 for it."""

    tells = frozenset({"cost"})
    spec = TeamSpec("toll", 4, (2,), 2, True, cost_limit=1, agents=2)

    def tasks(self, numbers):
        return numbers

    def reset(self, keys, tasks):
        return jnp.tile(jnp.eye(2), (len(keys), 1, 1))

    def observe(self, state):
        return self.spec.view(state)

    def step(self, state, action, tasks, active, *keys):
        return state, Outcome(1.0 * action.sum(axis=1), 1.0 * action[:, 0], ~active, ~active)


@pytest.mark.parametrize("lagrangian", [True, slow(False)])
def test_the_multiplier_gives_up_the_costly_reward_alone(lagrangian):
    settings = {"agent_steps": 256, "learning_rate": 0.02, "entropy_weight": 0.01, "epochs": 2}
    settings |= {"preset": "smoke", "method": "decentralised", "lagrangian": lagrangian}
    learner = TeamPpo(TeamConfig.resolve(settings), Toll())
    state = learner.init(KEY)
    for _ in range(60):
        state, _, scores = learner.iterate(state)
    assert scores.costs.mean() < 1 if lagrangian else scores.costs.mean() > 3.5
    assert (scores.returns - scores.costs).mean() > 3.5


@pytest.mark.slow
def test_the_team_that_plays_is_the_last_that_kept_the_limit(monkeypatch):
    """With no gain, the multiplier stays 0, and the team learns to overspend."""
    for module in ("run", "team"):
        monkeypatch.setattr(f"costa_jax.companions.multi_agent.{module}.team_env", lambda _: Toll())
    settings = {"agent_steps": 256, "learning_rate": 0.005, "steps": 2560, "eval_every": 1}
    settings |= {"preset": "smoke", "method": "decentralised", "lagrangian": True, "seed": 3}
    results = costa_jax.train_team("run", proportional_gain=0, integral_gain=0, **settings)
    costs = {row["step"]: row["greedy_cost"] for row in Folder.at("run").read_metrics()}
    assert costs[2560] == 4
    assert (results["step"], results["cost"]) == (max(x for x in costs if costs[x] <= 1), 0)
    assert costa_jax.load_team("run").evaluate(4)["cost"] == 0


@pytest.mark.slow
def test_a_robot_team_reports_its_cost(capsys):
    results = costa(capsys, "multi-agent train --env ant-dir-safe --preset smoke --out run")
    assert (results["cost"], results["cost_limit"], results["length"]) == (0, 25, 6)
    assert "has agents = 2" in refusal(capsys, "multi-agent eval run --env cheetah-vel-safe")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (
            f'--env {ECHO} --env-options {{"sizes":[1,2]}}',
            "unequal observation spaces: 1 for a, but 2 for b",
        ),
        (f'--env {ECHO} --env-options {{"choices":[3,4]}}', "unequal action spaces"),
        ("--env no_such_module", "no_such_module"),
        ("--distribution gaussian", "needs a categorical policy"),
        ("--grid 3", "raise --grid"),
        ("--entropy-method max", "--center-adv none"),
        ("--state-include-actions", "needs --lstm"),
        ("--lagrangian", "predator-prey has none"),
        ("--penalty 1", "at most 0"),
    ],
)
def test_what_does_not_fit_is_refused(capsys, flags, cause):
    assert cause in refusal(capsys, f"multi-agent train --preset smoke {flags} --out run")
    assert not Path("run").exists()
