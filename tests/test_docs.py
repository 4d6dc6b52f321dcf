import re
import sys
from pathlib import Path

import jax
import numpy as np
import pages
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import costa_jax
from costa_jax.cli import _parser
from costa_jax.config.settings import SETTINGS
from docs import reference
from examples import quadrotor
from tests.manual import blocks_of, commands, run_blocks

ROOT = Path(__file__).parents[1]
OTHERS = ["README.md", "CHANGELOG.md", "data/README.md", "checkpoints/README.md"]
PAGES = {x: x.read_text("utf-8") for x in [*map(ROOT.joinpath, OTHERS), *ROOT.glob("docs/*.md")]}


def run_examples(page, languages=("python", "sh")):
    return run_blocks(x for x in blocks_of(PAGES[ROOT / "docs" / page]) if x[0] in languages)


def prose(page):
    return re.sub(r"```.*?```", "", PAGES[page], flags=re.DOTALL)


@pytest.mark.slow
def test_the_deployment_examples_run(workspace):
    names = run_examples("deployment.md")
    run, obs = names["run"], names["obs"]
    assert [task["task"] for task in names["results"]["tasks"]] == [3, 4, 5]
    assert names["adapter"].done

    expected = run.policy(obs, run.contexts[0], names["about"]["boldness"])
    assert_allclose(names["action"][0], expected, atol=1e-5)
    assert_allclose(names["portable_action"][0], expected, atol=1e-5)
    assert_allclose(names["by_task"][2], run.policy(obs, run.contexts[2]), atol=1e-5)
    assert names["slope"].any()
    with pytest.raises(NotImplementedError):  # The page says that JAX cannot.
        jax.vmap(names["portable"].call)(*(x[None] for x in names["inputs"].values()))

    actor = run.policy.state.model.params["actor"]
    jax.tree.map(assert_array_equal, names["actor"], actor)
    assert_array_equal(names["mean"], run.policy.normalizer.mean)


def test_the_simulator_examples_run():
    names = run_examples("simulators.md", ["python"])
    assert names["info"]["cost"] == 0
    assert names["fixed"].shape == names["drawn"].shape == (3,)


@pytest.mark.slow
def test_the_tutorial_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.delitem(sys.modules, "costa_adapter", raising=False)
    Path("examples").symlink_to(ROOT / "examples")
    quadrotor.write_log("flights.csv", flights=20)
    names = run_examples("tutorial.md")
    del sys.modules["costa_adapter"]
    assert Path("drone-run/report/index.html").exists()
    assert Path("site.npz").exists()
    assert not names["adapter"].found_safe  # A policy that learnt nothing cannot fly.


def test_the_tutorial_shows_the_examples_own_functions():
    (shown,) = (x for kind, x in blocks_of(PAGES[ROOT / "docs/tutorial.md"]) if kind == "py")
    source = (ROOT / "examples/quadrotor_limits.py").read_text()
    assert shown in re.sub(r": (Any|float)| -> Any", "", source)


@pytest.mark.slow
def test_the_companion_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert np.isfinite(run_examples("companions.md", ["python"])["scores"]["return"])


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda path: str(path.relative_to(ROOT)))
def test_commands_parse_and_links_lead_somewhere(page):
    parser = _parser()
    for block in re.findall(r"```sh\n(.*?)```", PAGES[page], re.DOTALL):
        for words in commands(block):
            assert parser.parse_args(words).command == words[0]
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose(page)):
        target = (page.parent / file).resolve() if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]


@pytest.mark.parametrize("columns", ["40", "200"])
def test_the_reference_is_up_to_date(columns, monkeypatch):
    monkeypatch.setenv("COLUMNS", columns)
    is_current = reference.render() == PAGES[ROOT / "docs/reference.md"]
    assert is_current, "run `make reference`"


@pytest.mark.parametrize("page", pages.PAGES, ids=lambda path: path.name)
def test_the_figures_are_those_of_the_records(page):
    assert "<!-- figures: " in PAGES[page]
    assert pages.with_figures(PAGES[page]) == PAGES[page], "run `make reference`"


def test_the_reference_has_every_public_name_and_setting():
    page = PAGES[ROOT / "docs/reference.md"]
    for name in costa_jax.__all__:
        assert getattr(costa_jax, name).__doc__
        assert f"### `{name}`" in page
    for name in SETTINGS.keys() - {"env"}:
        assert f"`--{name.replace('_', '-')}`" in page
    assert " at 0x" not in page
