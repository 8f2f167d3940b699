"""The page as Chromium lays it out."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

import gearstick as gs
from tests.reporting.made import write_run

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
WIDTHS = (320, 768, 1280)
MARKUP = "</title></style><script>document.title='ran'</script><img src=x.png>\"'&amp; $x^2$"

# The report allows no script, so it is measured from a page around it, in a frame of each width.
MEASURE = """
function measure(page) {
  const all = (selector, within = page) => [...within.querySelectorAll(selector)];
  const box = element => element.getBoundingClientRect();
  const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  all("details").forEach(each => each.open = true);
  const labels = all(".plot span");
  const plot = page.querySelector(".large .plot");
  const middle = text => (b => (b.top + b.bottom) / 2)(box(all(".y", plot).find(each => each.textContent == text)));
  return {
    title: page.title,
    text: page.body.innerText,
    scripts: page.scripts.length,
    requests: page.defaultView.performance.getEntriesByType("resource").length,
    pictures: all("img").map(each => each.naturalWidth),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    smallestFont: Math.min(...all("body *").map(each => parseFloat(getComputedStyle(each).fontSize))),
    narrowestPlot: Math.min(...all(".plot").map(each => box(each).width)),
    outside: labels.filter(each => box(each).left < box(each.closest("figure")).left
                                || box(each).right > box(each.closest("figure")).right).length,
    collisions: labels.filter(a => all("span", a.parentNode).some(b => a != b && meet(box(a), box(b)))).length,
    top: 100 * (middle("0") - box(plot.querySelector(".line")).top) / (middle("0") - middle("100")),
  };
}
onload = () => document.body.textContent = JSON.stringify(Array.from(frames).map(each => measure(each.document)));
"""


def in_chromium(page, folder):
    frames = (f'<iframe width={width} height=800 srcdoc="{html.escape(page)}"></iframe>' for width in WIDTHS)
    around = folder / "around.html"
    around.write_text(f"<!DOCTYPE html><meta charset=utf-8><script>{MEASURE}</script>{''.join(frames)}", "utf-8")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # for whom Chromium does not start with its sandbox
    command = [CHROMIUM, *FLAGS.split(), *["--no-sandbox"] * is_root, f"--user-data-dir={folder / 'profile'}"]
    done = subprocess.run([*command, "--dump-dom", around.as_uri()], capture_output=True, timeout=120, check=True)
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", done.stdout.decode(), re.DOTALL)[1]))


@pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")
def test_the_page_fits_phones_and_desktops_draws_to_scale_and_shows_markup_as_text(tmp_path):
    rising, long_word = np.linspace(0, 130, 30), "unbroken" * 12
    odd_name = "&lt; $a$ 'é" + "<b>" * (os.name != "nt")
    for name, seed in ((odd_name, 0), (odd_name, 1), (long_word, 0)):
        columns = {
            "return": rising,
            "eval/return": rising * 0,
            "approx_kl": rising,
            f"env/{MARKUP} metric": -1e6 * rising,
            f"choice/{MARKUP} part/0": rising / 130,
            f"choice/{MARKUP} part/1": 1 - rising / 130,
        }
        settings = {"seed": seed, "eval_env": "Other-v0", "env_kwargs": {f"{MARKUP} key": f"{MARKUP} {name}"}}
        run = write_run(tmp_path / "runs" / name / f"seed-{seed}", columns, every=41_000, **settings)
    Image.new("P", (640, 400)).save(run / "play.gif")
    names = {f"{MARKUP} part": [f"{MARKUP} choice", long_word]}
    gs.report(tmp_path / "runs", tmp_path / "report.html", title=MARKUP, choices=names)

    measured = in_chromium((tmp_path / "report.html").read_text(encoding="utf-8"), tmp_path)
    for width, seen in zip(WIDTHS, measured, strict=True):
        assert (seen["title"], seen["scripts"], seen["requests"], seen["pictures"]) == (MARKUP, 0, 0, [640])
        for what in ("metric", "part", "choice", "key", odd_name):
            assert f"{MARKUP} {what}" in seen["text"]
        assert f"{odd_name}/seed-1" in seen["text"] and "Overfitting" in seen["text"]
        assert (seen["overflow"], seen["outside"], seen["collisions"]) == (0, 0, 0), width
        assert seen["smallestFont"] >= 12 and seen["narrowestPlot"] >= 130, width
        assert seen["top"] == pytest.approx(130, abs=2)  # the curve's end, read off the axis
