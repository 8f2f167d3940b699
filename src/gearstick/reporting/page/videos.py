"""The GIFs that lie in the runs' folders, as part of the page."""

import base64
from collections.abc import Mapping
from pathlib import Path

from gearstick.core.files import explaining
from gearstick.reporting.page.markup import Content, tag

MOST_VIDEO_BYTES = 15 * 10**6  # in all. As text they grow by a third, and the page still fits in an email.


def videos(runs: Mapping[Path, str]) -> list[Content]:
    """`runs` gives the name of each."""
    shown, left_out, room = [], [], MOST_VIDEO_BYTES
    for run, name in runs.items():
        # A link, in a run that someone sent, could put any of the reader's pictures on a page that is sent back.
        for path in sorted(path for path in run.glob("*.gif") if path.is_file() and not path.is_symlink()):
            with explaining("read", path), path.open("rb") as file:
                content = file.read(room + 1)
            if len(content) > room:
                left_out.append(f"{name}/{path.name}")
            elif content.startswith(b"GIF8"):
                room -= len(content)
                source = f"data:image/gif;base64,{base64.b64encode(content).decode()}"
                picture = tag("img", src=source, alt=f"The agent of {name} at play")
                shown.append(tag("figure", tag("figcaption", name, tag("small", path.name)), picture))
    note = f"Left out, to keep the videos under {MOST_VIDEO_BYTES // 10**6} MB: {', '.join(left_out)}."
    return [tag("div.charts", shown), tag("p.note", note) if left_out else None] if shown or left_out else []
