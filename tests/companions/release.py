"""What a release's companions compute at smoke size, read through its public names alone.

To pin a release, run this file with that release first on the path, and name a new fixture folder.
"""

import json
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import costa_jax

STORED = Path(__file__).parents[1] / "fixtures/companions-1"
# The rates are high, so that the order of an update's steps shows in the losses.
COG = {"preset": "smoke", "policy_lr": 0.03, "critic_lr": 0.03, "target_rate": 0.2}
ONLINE = {"preset": "smoke", "learning_rate": 0.02}


def cog(out, **settings):
    costa_jax.train_cog(STORED / "task.npz", STORED / "prior.npz", out, **COG, **settings)


def cog_on_pictures(out):
    rng = np.random.default_rng(0)
    pictures = rng.integers(256, size=(9, 8, 8, 3), dtype=np.uint8)
    data = out.with_suffix(".npz")
    np.savez(
        data,
        observations=pictures[:-1],
        next_observations=pictures[1:],
        actions=rng.uniform(-1, 1, (8, 2)),
        rewards=np.arange(8) % 2,
        terminals=np.arange(8) == 7,
    )
    costa_jax.train_cog(data, out=out, backup="max", **COG)


def skills(out, **settings):
    costa_jax.train_skills(STORED / "skills.json", out, env="landmarks", **ONLINE, **settings)


def continual(out, **settings):
    costa_jax.train_continual(out, target_rate=0.2, **ONLINE, **settings)


def team(out, **settings):
    costa_jax.train_team(out, epochs=2, **ONLINE, **settings)


def resumed_skills(out):
    costa_jax.train_skills(out=shutil.copytree(STORED / "skills", out), steps=96)


def resumed_team(out):
    costa_jax.train_team(shutil.copytree(STORED / "team", out), steps=96)


def resumed_finetuning(out):
    data = {"task_data": STORED / "task.npz", "prior": STORED / "prior.npz"}
    source = shutil.copytree(STORED / "cog", out.with_suffix(".source"))
    costa_jax.finetune_cog(source, shutil.copytree(STORED / "finetuned", out), epochs=2, **data)


TRAININGS = {
    "cog": cog,
    "cog-lagrange": partial(cog, lagrange=True, backup="entropy", min_q_version=2),
    "cog-pictures": cog_on_pictures,
    "cog-resumed": resumed_finetuning,
    "skills-sac": partial(skills, target_rate=0.2),
    "skills-ppo": partial(skills, algorithm="ppo"),
    "skills-continuous": partial(skills, algorithm="ppo", actions="continuous"),
    "skills-resumed": resumed_skills,
    "continual-vcl": partial(continual, method="vcl", reg_coef=0.01, tune_alpha=False),
    "continual-packnet": partial(continual, method="packnet", regularize_critic=True),
    "continual-agem": partial(continual, method="agem", clipnorm=1.0),
    "team": partial(team, softplus_entropy=True, max_gradient_norm=0.1),
    "team-resumed": resumed_team,
}


def metrics_of(name):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run")
        TRAININGS[name](out)
        return [json.loads(x) for x in (out / "metrics.jsonl").read_text().splitlines()]


if __name__ == "__main__":
    document = {name: metrics_of(name) for name in TRAININGS}
    Path(sys.argv[1], "companions.json").write_text(json.dumps(document) + "\n")
