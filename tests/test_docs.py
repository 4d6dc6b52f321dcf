import re
from pathlib import Path

import pytest

import costa_jax
from costa_jax.cli import _parser
from examples import quadrotor
from tests.manual import blocks_of, commands, run_blocks

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def run_examples(page):
    return run_blocks(blocks_of(PAGES[ROOT / page]))


def test_the_python_examples_run(workspace):
    names = run_examples("docs/python.md")
    assert [task["task"] for task in names["results"]["tasks"]] == [3, 4, 5]
    assert names["info"]["cost"] == 0
    assert names["adapter"].done
    assert names["adapter"].found_safe


def test_the_rollout_example_runs():
    names = {}
    page = PAGES[ROOT / "docs/environments.md"]
    exec(re.search(r"```python\n(import .*?)```", page, re.DOTALL)[1], names)
    assert names["fixed"].shape == names["drawn"].shape == (3,)


def test_the_deployment_example_runs(workspace):
    assert run_examples("docs/deployment.md")["action"].shape == (1, 6)


@pytest.mark.slow
def test_the_data_example_runs(workspace):
    Path("examples").symlink_to(ROOT / "examples")
    quadrotor.write_log("flights.csv", flights=20)
    run_examples("docs/data.md")
    assert Path("data/drone_2").exists()
    assert Path("my-run/export/policy.onnx").exists()


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda path: path.name)
def test_commands_parse_and_links_lead_somewhere(page):
    parser = _parser()
    for block in re.findall(r"```sh\n(.*?)```", PAGES[page], re.DOTALL):
        for words in commands(block):
            assert parser.parse_args(words).command == words[0]
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / file).resolve() if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[target], re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]


def test_every_public_name_exists_and_is_documented():
    for name in costa_jax.__all__:
        assert getattr(costa_jax, name).__doc__
        assert f"`{name}" in PAGES[ROOT / "docs/python.md"]
