"""Runs to report on, trained or written out by hand, and a reader of the page."""

import csv
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import gymnasium
import numpy as np
import yaml
from gymnasium import spaces

import gearstick as gs

FOOLISH, FORBIDDEN = 2, 3


class Quiz(gymnasium.Env):
    """One of four questions, whose answer is 0 or 1. Another `edition` has other answers."""

    observation_space = spaces.Discrete(4)
    action_space = spaces.Dict(answer=spaces.Discrete(4), stake=spaces.Box(0, 1, (1,)))

    def __init__(self, edition=0, prize=1.0, folly=-2.0):
        self.answers, self.prize, self.folly = [[0, 1, 0, 1], [1, 0, 1, 0]][edition], prize, folly

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.question = self.np_random.integers(4)
        return self.question, {"action_mask": {"answer": np.arange(4) != FORBIDDEN, "stake": None}}

    def step(self, action):
        is_right = action["answer"] == self.answers[self.question]
        reward = self.folly if action["answer"] == FOOLISH else self.prize * is_right
        return 0, reward, True, False, {"metrics": {"stake": float(action["stake"][0])}}


def train_quiz(out, seed=0, steps=1280, init_path=None, **options):
    settings = {
        "hyperparameters": {
            "learning_rate": 0.05,
            "learning_rate_schedule": "constant",
            "beta": 0,
            "batch_size": 64,
            "buffer_size": 64,
            "num_epoch": 2,
        },
        "network_settings": {"hidden_units": 16, "num_layers": 1},
        "summary_freq": 64,
        "checkpoint_interval": 10_000,
        "init_path": init_path and str(init_path),
    }
    options = {"envs": 32, "compile": False, "progress": False} | options
    gs.train(Quiz, steps=steps, seed=seed, settings=settings, out=out, **options)
    return out


def write_run(folder, columns, *, every=1000, behavior="agent", **settings):
    """A run that has yet to save a checkpoint, with a row for each value of the columns."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "metrics.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["behavior", "steps", *columns])
        for number, cells in enumerate(zip(*columns.values(), strict=True), 1):
            table.writerow([behavior, number * every, *cells])
    (folder / "settings.yaml").write_text(yaml.safe_dump({"env": "Some-v0"} | settings), encoding="utf-8")
    return folder


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self._tree = TreeBuilder()
        self.feed(path.read_text(encoding="utf-8"))
        self.root = self._tree.close()

    def handle_starttag(self, tag, attrs):
        self._tree.start(tag, dict(attrs))
        if tag in ("meta", "link", "img", "wbr"):
            self._tree.end(tag)

    def handle_endtag(self, tag):
        self._tree.end(tag)

    def handle_data(self, data):
        self._tree.data(data)

    def texts(self, path, section=None):
        """The text of each element at an XPath, perhaps only under one heading."""
        roots = self.root.findall(f".//section[h2='{section}']") if section else [self.root]
        found = [element for root in roots for element in root.findall(f".//{path}")]
        return [" ".join(" ".join(element.itertext()).split()) for element in found]


def report(runs, folder, **options):
    gs.report(runs, folder / "report.html", **options)
    return Page(folder / "report.html")
