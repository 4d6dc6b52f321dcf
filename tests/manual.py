"""Running a manual's examples."""

import re
import shlex

from costa_jax.cli import main


def blocks_of(page):
    return re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)


def commands(block):
    lines = [shlex.split(line, comments=True) for line in block.replace("\\\n", "").splitlines()]
    return [words[1:] for words in lines if words[:1] == ["costa"]]


def run_blocks(blocks):
    """Blocks marked `python` share their names, and every line of an `sh` one must succeed."""
    names = {}
    for language, block in blocks:
        if language == "python":
            exec(block, names)
        elif language == "sh":
            lines = len(re.findall(r"[^\\]\n", block))
            assert [main(words) for words in commands(block)] == [0] * lines
    return names
