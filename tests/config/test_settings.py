import dataclasses
import itertools
import json
import operator
import typing

import pytest

from costa_jax import InputError, make_config
from costa_jax.companions.continual.config import ContinualConfig
from costa_jax.config.loading import ENVIRONMENT_NAMES, layered, read_settings
from costa_jax.config.schema import Algo, Config, Method, Preset
from costa_jax.config.settings import SETTINGS, override


@pytest.mark.parametrize("preset", typing.get_args(Preset))
def test_every_config_survives_json(preset):
    for name in ENVIRONMENT_NAMES:
        config = make_config(name, preset)
        stored = json.loads(json.dumps(dataclasses.asdict(config)))
        assert override(Config(name), stored) == config


def test_the_paper_preset_has_the_published_values_and_none_of_our_additions():
    ant, cheetah = make_config("ant-goal-safe", "paper"), make_config("cheetah-vel-safe", "paper")
    assert (ant.context.contrastive_weight, ant.cpq.conservative_weight) == (0.01, 5)
    assert (ant.cpq.lagrangian, cheetah.cpq.lagrangian) == (False, True)
    assert (ant.learner, ant.standardize, ant.context.episode_contexts) == ("cpq", False, 0)
    assert (ant.collect.algo, ant.collect.cost_target) == ("cpo", 1)


@pytest.mark.parametrize(
    ("name", "tasks", "rounds", "first_stored", "episodes"),
    [
        ("ant-goal-safe", 3, 100_000, 6e6, 4000),
        ("ant-circle-safe", 3, 100_000, 6e6, 2000),
        ("cheetah-vel-safe", 3, 50_000, 6e6, 4000),
        ("cheetah-walk-safe", 2, 50_000, 0, 500),
    ],
)
def test_the_paper_preset_stores_and_updates_as_much_as_the_original(
    name, tasks, rounds, first_stored, episodes
):
    config = make_config(name, "paper")
    assert config.policy.steps == tasks * rounds
    assert tasks * config.policy.batch_size == pytest.approx(1024, abs=2)
    collect = config.collect
    assert collect.skipped_share * collect.steps == pytest.approx(first_stored, rel=1e-3)
    assert collect.kept_episodes == episodes


@pytest.mark.parametrize("method", typing.get_args(Method))
def test_no_environment_learns_or_adapts_by_settings_of_its_own(method):
    configs = [make_config(name, "cpu", {"method": method}) for name in ENVIRONMENT_NAMES]
    users = make_config("my-robot", "cpu", {"method": method})
    for name, setting in SETTINGS.items():
        if not name.startswith(("env", "collect.")) and "published" not in setting.only:
            read = operator.attrgetter(name)
            assert {read(config) for config in configs} == {read(users)}, name


def test_a_users_gate_replaces_the_presets():
    assert make_config("ant-dir-safe", "cpu").in_sample.gate_share
    config = make_config("ant-dir-safe", "cpu", {"in_sample.cost_gate": None})
    assert (config.in_sample.cost_gate, config.in_sample.gate_share) == (None, None)


SIZES = {
    *("collect.steps", "collect.episodes_per_iteration"),
    *("collect.minibatches", "collect.value_minibatches", "policy.batch_size"),
    *("loop.chunk_steps", "loop.seeds_at_once"),
    *("adapt.trials", "adapt.episodes", "adapt.parallel_episodes"),
}


@pytest.mark.parametrize("name", ENVIRONMENT_NAMES)
def test_an_accelerator_gets_other_sizes_and_the_same_algorithm(name):
    for method, algo in itertools.product(typing.get_args(Method), typing.get_args(Algo)):
        chosen = {"method": method, "collect.algo": algo}
        cpu, accelerator = (make_config(name, x, chosen) for x in ("cpu", "accelerator"))
        read = {x: operator.attrgetter(x) for x in SETTINGS}
        changed = {x for x, value in read.items() if value(cpu) != value(accelerator)}
        assert changed <= SIZES | {"preset"}
        assert accelerator.adapt.trials >= 1000


def test_settings_win_over_the_preset_and_leave_their_neighbours():
    config = make_config("cheetah-vel-safe", "smoke", {"policy.steps": 7, "cvae": {"hidden": [3]}})
    assert (config.policy.steps, config.policy.hidden, config.cvae.hidden) == (7, (16,), (3,))


def test_a_chosen_table_wins_over_the_others_and_the_settings_over_all():
    tables = [{"method": "focal", "policy": {"steps": 1, "batch_size": 2}}, {"seed": 3}]
    by_method = {"focal": {"policy.steps": 10}, "pearl": {"policy.steps": 20, "seed": 30}}

    def resolved(settings):
        config = layered(Config("mine"), tables, lambda x: [by_method[x.method]], settings)
        return config.policy.steps, config.policy.batch_size, config.seed

    assert resolved({}) == (10, 2, 3)
    assert resolved({"method": "pearl"}) == (20, 2, 30)
    assert resolved({"method": "pearl", "policy.steps": 5}) == (5, 2, 30)


def test_a_companion_is_layered_in_the_same_order():
    chosen = {"preset": "cpu", "method": "ewc", "tasks": ["ant-dir-safe"], "log_every": 7}
    config = ContinualConfig.resolve(chosen)
    assert config.hidden == (64, 64, 64)  # The preset's.
    assert config.steps_per_task == 60_000  # The robots', over the preset's.
    assert config.reg_coef == 0.015  # The method's for that preset, over the method's own.
    assert config.log_every == 7


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"policy.stps": 1}, "unknown setting 'policy.stps'; the nearest is 'policy.steps'"),
        ({"policy.steps": 0}, "policy.steps must be at least 1"),
        ({"policy.steps": 1.5}, "must be a whole number"),
        ({"policy.steps": True}, "must be a whole number"),
        ({"policy.discount": 2}, "must be at most 1"),
        ({"cvae.kl_weight": float("inf")}, "must be finite"),
        ({"policy.hidden": 64}, "must be a list"),
        ({"standardize": 1}, "must be true or false"),
        ({"learner": "sac"}, "one of cpq, in-sample, not 'sac'"),
        ({"env": "ant-dir-safe"}, "the settings are for ant-dir-safe"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        make_config("cheetah-vel-safe", "smoke", settings)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    path = tmp_path / "settings.toml"
    path.write_bytes("seed = 3\r\n[policy]\r\ndiscount = 1\r\n".encode("utf-8-sig"))
    assert read_settings(path) == {"seed": 3, "policy.discount": 1.0}


@pytest.mark.parametrize("env", ["cheetah-vel-safe", "ant-dir-safe"])
def test_on_a_cpu_many_drawn_tasks_share_the_work_of_six(env):
    few, many = (make_config(env, "cpu", {"tasks": count}) for count in (6, 24))
    assert few.policy == make_config(env, "cpu").policy
    assert 24 * many.collect.steps == 6 * few.collect.steps and many.collect.shared
    assert 24 * many.policy.batch_size == 6 * few.policy.batch_size
    told = make_config(env, "cpu", {"tasks": 24, "policy.batch_size": 200})
    assert told.policy.batch_size == 200
    wide = make_config(env, "accelerator", {"tasks": 24})
    assert wide.policy == make_config(env, "accelerator").policy
