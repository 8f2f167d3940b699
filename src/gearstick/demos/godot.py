"""The expert demonstrations of Godot's RL Agents plugin: a JSON list of episodes, each [observations, actions]."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gearstick.core import BehaviorSpec, ObservationSpec, StorageError
from gearstick.core.files import explaining
from gearstick.demos.limits import MAX_JSON_BYTES, check, check_decoded
from gearstick.demos.recording import Recording
from gearstick.envs import BEHAVIOR
from gearstick.godot.agents import read_numbers
from gearstick.spaces.actions import ActionCodec
from gearstick.spaces.batches import RowError, check_finite, to_float32

SUFFIX = ".json"
_OPENING = re.compile(r"(\s*\[){4}")  # of the episodes, the first one, its observations, and the first of those


class Play(NamedTuple):
    """One file's N records. It says nothing of what its numbers mean, and has no rewards."""

    obs: np.ndarray  # (N, n)
    actions: np.ndarray  # (N, m), zero where an episode has ended
    ended: np.ndarray  # (N,) bool


def looks_like_play(path: Path) -> bool:
    """Tells it from other JSON, such as settings."""
    if path.suffix.lower() != SUFFIX or not path.is_file():
        return False
    with explaining("read", path), path.open("rb") as file:
        head = file.read(1024)
    return bool(_OPENING.match(head.decode(json.detect_encoding(head), "replace")))


def read_plays(source: str, paths: list[Path]) -> list[Play]:
    size = sum(path.stat().st_size for path in paths)
    check(size, MAX_JSON_BYTES, f"{source} has {size:,} bytes of JSON", "Use fewer steps.")
    plays = [_read_play(path) for path in paths]
    check_decoded(source, sum(len(play.obs) for play in plays), sum(play.obs.nbytes for play in plays))
    return plays


def as_recording(play: Play, source: str, spec: BehaviorSpec | None) -> Recording:
    """An action's numbers are taken in the order of the parts of `spec`: one for a choice, and one for each value."""
    if spec is None or spec.action_space is None:
        raise StorageError(
            f"{source} is a recording from Godot, which does not say what its actions are. "
            "Use it with its game: train there, or give `env=` godot:// and the game's path."
        )
    parts = ActionCodec(spec.action_space).leaves
    is_choice = np.concatenate([np.full(int(np.prod(part.shape)), part.start is not None) for part in parts])
    if play.actions.shape[1] != len(is_choice):
        raise StorageError(
            f"{source} has actions of {play.actions.shape[1]} numbers, but {', '.join(part.name for part in parts)} "
            f"take {len(is_choice)}. Let get_action give them in that order, with one number for each choice."
        )
    choices = play.actions[:, is_choice]
    if (wrong := (choices % 1 != 0) | (abs(choices) > 2**24)).any():
        row, column = np.argwhere(wrong)[0]
        raise StorageError(
            f"{source}, record {row}: {spec.layout.branches[column].name} is {choices[row, column]:g}, which is not "
            "the number of a choice. Let get_action follow the order of the action space."
        )
    return Recording(
        source,
        BEHAVIOR,
        BehaviorSpec((ObservationSpec(play.obs.shape[1:]),), spec.action_spec, spec.layout),
        (play.obs,),
        reward=np.zeros(len(play.obs), np.float32),
        ended=play.ended,
        terminated=play.ended,  # The last observation may already be of the next episode.
        discrete=choices.astype(np.int64),
        continuous=play.actions[:, ~is_choice],
    )


def _read_play(path: Path) -> Play:
    try:
        with explaining("read", path):
            episodes = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise StorageError(f"{path} is not JSON: {error}. Godot writes it whole only if the game is closed.") from None
    if not isinstance(episodes, list):
        raise StorageError(f"{path} is not a recording from Godot, which is a list of episodes.")
    for number, episode in enumerate(episodes):
        match episode:
            case [list(obs), list(actions)] if len(obs) == len(actions) + 1:
                continue
        raise StorageError(f"{path}, episode {number}: expected [observations, actions], with one action fewer.")
    if not (played := {number: episode for number, episode in enumerate(episodes) if episode[1]}):
        raise StorageError(f"{path} holds no finished episode, so there is nothing to learn from.")
    obs = _stacked(path, {number: episode[0] for number, episode in played.items()}, "the observation")
    actions = _stacked(path, {number: episode[1] for number, episode in played.items()}, "the action")
    return Play(
        np.concatenate(obs),
        np.concatenate([np.pad(each, ((0, 1), (0, 0))) for each in actions]),
        np.concatenate([np.arange(len(each)) == len(each) - 1 for each in obs]),
    )


def _stacked(path: Path, episodes: dict[int, list[Any]], name: str) -> list[np.ndarray]:
    """An array for each episode. Every row must be as long as the file's first."""
    first = next(iter(episodes.values()))[0]
    width = max(len(first), 1) if isinstance(first, list) else 1
    arrays = []
    for number, rows in episodes.items():
        try:
            arrays.append(to_float32(read_numbers(rows, (width,), name)))
            check_finite(arrays[-1], name)
        except RowError as error:
            raise StorageError(f"{path}, episode {number}, step {error.row}: {error}") from None
    return arrays
