"""Writing frames as a GIF or an MP4.

Not with imageio's writers: one holds a whole GIF in full colour, and one ignores ffmpeg's failure.
"""

import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from costa_jax.files import MARK, PathLike, atomic_path, check_ours, check_suffix, local_path

FRAME_SECONDS = 0.05
Frames = Iterator[Image.Image]


def film_path(path: PathLike) -> Path:
    return check_ours(check_suffix(local_path(path), ".gif", ".mp4"))


def every(stride: int, moments: Iterator[Any], draw: Callable[..., Image.Image]) -> Frames:
    """Draw every so many moments as they come, and the last."""
    for time, moment in enumerate(moments):
        if time % stride == 0:
            yield draw(*moment)
    if time % stride:
        yield draw(*moment)


def write_film(path: Path, frames: Frames, seconds: float) -> None:
    write = _write_gif if path.suffix == ".gif" else _write_mp4
    with atomic_path(path) as partial:
        write(partial, frames, seconds)


def _write_gif(path: Path, frames: Frames, seconds: float) -> None:
    # Colours are few, so the quick quantiser is enough.
    reduced = (frame.quantize(64, Image.Quantize.MAXCOVERAGE) for frame in frames)
    next(reduced).save(
        path,
        "GIF",
        append_images=reduced,
        duration=1000 * seconds,
        loop=0,
        save_all=True,
        comment=MARK,
    )


def _write_mp4(path: Path, frames: Frames, seconds: float) -> None:
    from imageio_ffmpeg import get_ffmpeg_exe  # Too large for benchmarks/wheels.txt.

    source = ["-f", "image2pipe", "-framerate", f"{1 / seconds:g}", "-i", "-"]
    # Every player reads this pixel format, whose sides must be even.
    pixels = ["-pix_fmt", "yuv420p", "-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2"]
    target = ["-metadata", f"comment={MARK}", "-f", "mp4", str(path.resolve())]
    command = [get_ffmpeg_exe(), "-loglevel", "error", *source, *pixels, *target]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as ffmpeg:
        assert ffmpeg.stdin is not None
        for frame in frames:
            frame.save(ffmpeg.stdin, "PPM")
    if ffmpeg.returncode:
        raise OSError(f"ffmpeg ended with status {ffmpeg.returncode}")
