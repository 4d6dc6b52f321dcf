import resource
import subprocess

import imageio_ffmpeg
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from costa_jax.report.film import write_film

COLOURS = [(200, 0, 0), (0, 200, 0), (0, 0, 200)]


def frames(size):
    return (Image.new("RGB", size, colour) for colour in COLOURS)


@pytest.mark.parametrize("size", [(32, 16), (31, 15)])
def test_an_mp4_has_each_frame_for_its_time_and_needs_no_ffmpeg_on_the_path(
    size, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", "")
    path = tmp_path / "film.mp4"
    write_film(path, frames(size), seconds=0.5)
    assert imageio_ffmpeg.count_frames_and_secs(path) == (3, 1.5)
    # The library's own reader forks, which JAX's threads make unsafe.
    decode = [imageio_ffmpeg.get_ffmpeg_exe(), "-i", path, "-f", "rawvideo", "-pix_fmt", "rgb24"]
    pixels = np.frombuffer(subprocess.check_output([*decode, "-"]), np.uint8)
    assert_allclose(pixels.reshape(3, 16, 32, 3)[:, 8, 16], COLOURS, atol=8)


def test_an_mp4_that_cannot_be_finished_leaves_the_old_one(tmp_path):
    path = tmp_path / "film.mp4"
    path.write_bytes(b"the old film")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def frames_for_a_full_disk():
        # By the first frame ffmpeg has started, and has inherited the limit.
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        yield from frames((32, 16))

    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError, match=r"cannot write .*film\.mp4"):
            write_film(path, frames_for_a_full_disk(), seconds=0.5)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == b"the old film"
