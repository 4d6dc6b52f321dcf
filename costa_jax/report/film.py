"""Writing frames as a GIF or an MP4."""

import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from costa_jax.errors import InputError
from costa_jax.files import PathLike, atomic_path, check_suffix, local_path

FRAME_SECONDS = 0.05


def film_path(path: PathLike) -> Path:
    path = check_suffix(local_path(path), ".gif", ".mp4")
    if path.suffix == ".mp4" and shutil.which("ffmpeg") is None:
        raise InputError(f"{path} needs ffmpeg on the PATH; install it, or write a .gif")
    return path


def write_film(path: Path, frames: Iterator[Image.Image], seconds: float) -> None:
    write = _write_gif if path.suffix == ".gif" else _write_mp4
    with atomic_path(path) as partial:
        write(partial, frames, seconds)


def _write_gif(path: Path, frames: Iterator[Image.Image], seconds: float) -> None:
    # Colours are few, so the quick quantiser is enough.
    reduced = (frame.quantize(64, Image.Quantize.MAXCOVERAGE) for frame in frames)
    next(reduced).save(
        path, "GIF", append_images=reduced, duration=1000 * seconds, loop=0, save_all=True
    )


def _write_mp4(path: Path, frames: Iterator[Image.Image], seconds: float) -> None:
    source = ["-f", "image2pipe", "-framerate", f"{1 / seconds:g}", "-i", "-"]
    target = ["-pix_fmt", "yuv420p", "-f", "mp4", str(path.resolve())]
    command = ["ffmpeg", "-loglevel", "error", *source, *target]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as ffmpeg:
        assert ffmpeg.stdin is not None
        for frame in frames:
            frame.save(ffmpeg.stdin, "PPM")
    if ffmpeg.returncode:
        raise OSError(f"ffmpeg ended with status {ffmpeg.returncode}")
