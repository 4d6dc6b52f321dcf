import pytest

from costa_jax import InputError, make_config
from costa_jax.config.requirements import check_read
from costa_jax.config.settings import as_settings


@pytest.mark.parametrize(
    ("settings", "implied"),
    [
        ({"method": "focal"}, {"context.contrastive_weight": 0, "adapt.rule": "recent"}),
        ({"method": "idaq"}, {"adapt.rule": "best", "adapt.cost_slack": 25}),
        ({"method": "idaq", "adapt.cost_slack": 3}, {"adapt.cost_slack": 3}),
        ({"cpq.multiplier": "pid"}, {"learner": "cpq", "cpq.lagrangian": True}),
        ({"adapt.cut": False}, {"adapt.rule": "paper"}),
        ({"collect.algo": "cpo"}, {"collect.shared": False}),
        ({"collect.algo": "trpo"}, {"collect.shared": True}),
    ],
)
def test_a_setting_brings_what_it_requires(settings, implied):
    assert implied.items() <= as_settings(make_config("ant-dir-safe", "cpu", settings)).items()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "focal", "context.encoder": "lstm"}, "context.encoder must be mean, not lstm"),
        ({"context.encoder": "mean"}, "must be gated or lstm or attention, not mean"),
        ({"method": "pearl", "adapt.rule": "belief"}, "must be recent or best or paper"),
        ({"method": "corro", "context.negatives": "random"}, "method must be costa, not corro"),
        ({"method": "vanilla", "adapt.cut": False}, "adapt.rule must be paper, not none"),
        ({"cpq.multiplier": "pid", "learner": "in-sample"}, "learner must be cpq"),
        ({"collect": {"algo": "cpo", "shared": True}}, "collect.shared must be false, not true"),
    ],
)
def test_a_contradiction_is_refused_with_the_valid_values(settings, message):
    with pytest.raises(InputError, match=message):
        make_config("ant-dir-safe", "cpu", settings)


@pytest.mark.parametrize(
    ("name", "reader"),
    [
        ("cpq.proposals", {"learner": "cpq", "cpq.anchored": False}),
        ("cpq.integral_gain", {"cpq.multiplier": "pid"}),
        ("collect.max_kl", {"collect.algo": "trpo_lagrangian"}),
        ("context.temperature", {"method": "corro"}),
        ("adapt.cutoff", {"adapt.rule": "paper"}),
        ("adapt.exploration_std", {"method": "idaq"}),
    ],
)
def test_a_setting_is_read_only_by_its_own_variant(name, reader):
    check_read(make_config("any", "cpu", reader), [name])
    with pytest.raises(InputError, match=f"{name} is only for"):
        check_read(make_config("any", "cpu"), [name])


def test_the_default_job_reads_its_own_settings():
    names = [
        "seed",
        "backend",
        "collect.clip",
        "in_sample.max_weight",
        "adapt.odds",
        "adapt.probes",
    ]
    with pytest.raises(InputError, match=r"^adapt\.cut is only for paper"):
        check_read(make_config("any", "cpu"), [*names, "adapt.cut"])
