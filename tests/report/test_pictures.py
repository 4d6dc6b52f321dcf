import base64
import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageSequence

import costa_jax
from costa_jax.cli import main
from costa_jax.envs_mjx.robots.ant import ANT_CIRCLE
from costa_jax.envs_mjx.robots.cheetah import CHEETAH_VEL, CHEETAH_WALK
from costa_jax.envs_mjx.sketch import HEIGHT, WIDTH, Sketcher
from costa_jax.evaluate.trials import film_adaptation
from costa_jax.report import run_figures
from costa_jax.report.regions import unsafe_places, unsafe_speeds
from tests.marks import slow

KINDS = ["paths", "adaptation-cost", "belief", "contexts", "learning-curves"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_the_main_job_writes_a_page_that_holds_its_pictures_and_its_results(smoke_job):
    folder = smoke_job / "run/report"
    page = Page(folder / "index.html")
    embedded = [base64.b64decode(x.removeprefix("data:image/png;base64,")) for x in page.links]
    assert embedded == [(folder / f"{kind}.png").read_bytes() for kind in KINDS]
    for task in json.loads((smoke_job / "run/results.json").read_text())["tasks"]:
        assert f"{task['return']:z.0f}" in page.texts


@pytest.mark.slow
def test_several_runs_share_a_page_on_which_their_names_stay_text(workspace):
    name = "<script>$a^^{$ & é"
    shutil.copytree("run", name, ignore=shutil.ignore_patterns("results.json"))
    assert main(["report", "run", name, "--out", "both"]) == 0
    page = Page("both/index.html")
    assert name in page.texts
    assert "script" not in page.tags
    assert len(page.links) == len(list(Path("both").glob("*.png"))) == 9


def test_the_footage_is_the_adaptation_in_the_results_and_is_what_is_drawn(smoke_job):
    footage = film_adaptation(costa_jax.load_run(smoke_job / "run"), False, None, "auto", {})
    results = json.loads((smoke_job / "run/results.json").read_text())
    for task, returns in zip(results["tasks"], footage.attempts.returns, strict=True):
        expected = [attempt["return"] for attempt in task["attempts"]]
        assert_allclose(returns[: len(expected)], expected, atol=1e-3)
    episodes = footage.episodes
    assert_array_equal(episodes.states.qpos[..., 1:], episodes.steps.next_obs[..., :8])

    posterior = [line.get_ydata() for line in run_figures.beliefs(footage).axes[0].lines[:3]]
    assert_allclose(np.sum(posterior, axis=0), np.ones(footage.attempts.valid[0].sum() + 1), 1e-5)
    assert_allclose(np.array(posterior)[:, 0], 1 / 3)

    # Once it runs near the speed limits, they are what is drawn.
    torso = np.zeros_like(episodes.states.torso)
    torso[..., 0] = 0.1 * np.arange(300)
    running = episodes._replace(states=episodes.states.replace(torso=torso))
    axes = run_figures.paths(footage._replace(attempts=None, episodes=running)).axes[2]
    assert_allclose(axes.lines[0].get_ydata()[1:], 2, atol=1e-3)
    assert axes.collections[0].get_paths()[0].vertices[:, 1].min() == pytest.approx(1.5, abs=0.01)


def test_unsafe_regions_are_the_tasks_own():
    def with_tasks(family):
        return family, family.stack(family.tasks)

    x, y = np.linspace(-9.1, 9.1, 20), np.linspace(-9.2, 9.2, 30)
    band = unsafe_places(*with_tasks(ANT_CIRCLE), x, y)[2]
    assert_array_equal(band, np.abs(y[:, None] - x) > 6 * np.sqrt(2))
    assert_array_equal(unsafe_places(*with_tasks(CHEETAH_WALK), x, y)[:, 0], [x <= -1, x >= 1])
    assert_array_equal(unsafe_speeds(*with_tasks(CHEETAH_VEL), x)[2], x > 1.5)


def test_a_sketch_shows_the_pose_the_cost_and_the_unsafe_floor():
    sketcher, pose = Sketcher(CHEETAH_WALK.robot), np.zeros(9)

    def draw(qpos, costly):
        image = sketcher.draw(qpos, costly, lambda x, y: (x > 0) & np.isfinite(y[:, None]))
        return np.asarray(image, int)

    def robot_rows(image):
        return np.nonzero(image[..., 2] - image[..., 0] > 60)[0]

    standing, raised = draw(pose, False), draw(pose + 0.5 * np.eye(9)[1], False)
    rise = 0.5 * np.cos(np.radians(35)) * WIDTH / 2 / sketcher.reach
    assert robot_rows(standing).mean() - robot_rows(raised).mean() == pytest.approx(rise, abs=1)
    assert robot_rows(draw(pose, True)).size == 0
    assert_array_equal(standing[0, :, 0] > standing[0, :, 2], np.arange(WIDTH) > WIDTH / 2)


@pytest.mark.parametrize("out", ["run/video.gif", slow("film.mp4")])
def test_a_film_lasts_as_long_as_the_episode(workspace, monkeypatch, out):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.setattr("costa_jax.report.video.FRAME_SECONDS", 1.5)
    assert main(["video", "run", *["--out", out] * ("mp4" in out)]) == 0
    if "mp4" in out:
        assert imageio_ffmpeg.count_frames_and_secs(out) == pytest.approx((10, 15), abs=0.02)
    else:
        with Image.open(out) as film:
            assert film.size == (3 * WIDTH, HEIGHT)
            assert sum(x.info["duration"] for x in ImageSequence.Iterator(film)) == 15_000
