"""Episodes as an animated GIF."""

import io
from pathlib import Path

from gearstick.acting.drive import Answer, drive
from gearstick.core import ConfigError, write_atomically
from gearstick.core.signatures import MARK, check_replaceable
from gearstick.envs import Adapter

MOST_FRAMES = 1000
_WIDEST = 640


def record_video(env: Adapter, answer: Answer, episodes: int, path: Path) -> None:
    """Film the first `episodes` of copy 0, or as much of them as fits in `MOST_FRAMES`."""
    from PIL import Image

    if path.suffix.lower() != ".gif":
        raise ConfigError(f"A video is written as a GIF, but its name is {path.name!r}. End it in .gif.")
    check_replaceable(path, ".gif")
    frames: list[Image.Image] = []

    def shoot() -> None:
        frame = Image.fromarray(env.render())
        frame.thumbnail((_WIDEST, _WIDEST))
        frames.append(frame.quantize(method=Image.Quantize.FASTOCTREE))

    env.before_reset = shoot
    shoot()
    for _ in drive(env, answer):
        if 0 in env.finished_copies():
            episodes -= 1
        if not episodes or len(frames) >= MOST_FRAMES:
            break
        shoot()
    # Viewers slow down GIFs of more than 50 frames a second.
    milliseconds = max(round(1000 / env.render_fps), 20)
    gif = io.BytesIO()
    frames[0].save(gif, "GIF", save_all=True, append_images=frames[1:], duration=milliseconds, loop=0, comment=MARK)
    write_atomically(path, gif.getvalue())
