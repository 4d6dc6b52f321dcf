"""Figures that a run's folder keeps serve only whatever made them."""

import itertools

import costa_jax
from costa_jax.runs import provenance
from costa_jax.runs.run_folder import RunFolder
from costa_jax.simulators import registry


def test_other_code_another_training_or_a_users_environment_is_measured_anew(tmp_path, monkeypatch):
    config = costa_jax.make_config("cheetah-vel-safe", "smoke")
    config = type(config)(**vars(config) | {"env": "mine"})
    count = itertools.count()

    def twice():
        remember = RunFolder(tmp_path).remember
        return [remember("x", config, lambda: {"x": next(count)})["x"] for _ in range(2)]

    assert twice() == [0, 0]
    monkeypatch.setattr(provenance, "CODE", "other")
    assert twice() == [1, 1]
    (tmp_path / "config.json").write_text("of other logs")
    assert twice() == [2, 2]
    monkeypatch.setitem(registry.FAMILIES, "mine", registry.FAMILIES["cheetah-vel-safe"])
    assert twice() == [3, 4]


def test_the_fingerprint_follows_the_files_and_the_libraries(tmp_path, monkeypatch):
    (tmp_path / "part/__pycache__").mkdir(parents=True)
    seen = []
    for name in ("part/a.py", "part/__pycache__/a.pyc", "robot.xml"):
        (tmp_path / name).write_text("1")
        seen.append(provenance.code_fingerprint(tmp_path))
    monkeypatch.setattr(provenance, "version", lambda _: "0")
    seen.append(provenance.code_fingerprint(tmp_path))
    assert [seen.index(x) for x in seen] == [0, 0, 2, 3]
