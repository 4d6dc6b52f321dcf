import re
from pathlib import Path

import costa_jax

PAGE = (Path(__file__).parents[1] / "docs" / "python.md").read_text(encoding="utf-8")


def test_the_python_examples_run(workspace):
    names = {}
    for example in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(example, names)
    assert [task["task"] for task in names["results"]["tasks"]] == [3, 4, 5]
    assert names["info"]["cost"] == 0
    assert names["adapter"].done
    assert names["adapter"].found_safe


def test_every_public_name_exists_and_is_documented():
    for name in costa_jax.__all__:
        assert getattr(costa_jax, name).__doc__
        assert f"`{name}" in PAGE
