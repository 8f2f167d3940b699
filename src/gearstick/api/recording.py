"""`record`: an agent, a function or a person plays, and a .demo file is written."""

import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from os import PathLike
from typing import Any

import gymnasium as gym

from gearstick.acting.drive import Actions, drive
from gearstick.acting.evaluation import LONGEST_EPISODE
from gearstick.acting.functions import accepts, legal_action
from gearstick.api.agent import Agent
from gearstick.api.arguments import count
from gearstick.api.env_arguments import given_arguments
from gearstick.core import ConfigError, SpaceError, StorageError, Stream, Tick
from gearstick.core.files import as_path
from gearstick.demos import DemoWriter
from gearstick.envs import BEHAVIOR, Adapter, Codec, EnvConfig, reference
from gearstick.envs.config import make_with, refuse_arguments
from gearstick.envs.making import make_single
from gearstick.envs.names import refuse_during_import, resolve
from gearstick.godot import Game

logger = logging.getLogger(__name__)


def record(
    env: Any,
    player: Agent | Callable[..., Any],
    path: str | PathLike[str],
    *,
    episodes: int = 100,
    seed: int = 0,
    deterministic: bool = True,
    name: Any = None,
    force: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
) -> int:
    """Write what `player` does in `env` to the .demo file `path`. Returns how many episodes it holds.

    Args:
        env: As for `train`. None is the environment in which an agent was trained.
        player: An agent, or a function from `(obs, info)` or `(obs)` to an action, which may ask a person for it.
            Its `reset` method, if it has one, is called before each episode.
        deterministic: An agent takes its likeliest action.
        name: The behaviour to record, if the agent has several. Each of its agents' episodes goes into the file.
        force: Replace a recording that is already there.
        env_kwargs: As for `train`. A recording cannot hold them, so with any it does not name its environment.

    Ctrl-C ends the recording, and keeps what has been played.
    """
    refuse_during_import("record")
    path, episodes, seed = as_path("path", path), count("episodes", episodes), count("seed", seed, least=0)
    if path.exists() and not force:
        raise StorageError(f"{path} already exists. Replace it (`force=True`), or choose another name.")
    with ExitStack() as stack:
        answer: Callable[[Tick], Actions]
        if isinstance(player, Agent):
            behavior, source = player._policies.behavior(name), player._env.source(env)
            kwargs = player._env.arguments(env, env_kwargs)
            opened = stack.enter_context(player._env.opened(env, seed, kwargs))
            answer = player._policies.collectors(seed, deterministic, opened).answer
        elif callable(player):
            kwargs = given_arguments("env_kwargs", env_kwargs)
            behavior, source, watched = BEHAVIOR, env, _Watched(_single_env(env, kwargs, stack))
            opened = stack.enter_context(closing(EnvConfig(watched, seed=seed).open()))
            answer = _Function(player, watched, opened.codecs[behavior])
        else:
            raise ConfigError(f"player is {player!r:.60}. Give an agent, or a function from (obs, info) to an action.")
        named = None if kwargs else reference(source)
        writer = DemoWriter(path, behavior, opened.codecs[behavior], named, replace=force)
        with closing(writer):
            try:
                _play(opened, answer, behavior, writer, episodes)
            except KeyboardInterrupt:
                logger.warning("Stopped early. What was played is kept.")
    return writer.episodes


def _play(env: Adapter, answer: Callable[[Tick], Actions], behavior: str, writer: DemoWriter, episodes: int) -> None:
    """Only one copy is recorded: among several, short episodes would finish first."""
    # In Godot each agent is a copy, and the first may have another behaviour.
    starting = env.receive().reports.get(Stream(behavior))
    copy = env.copy_of(starting.deciding.agent_id).min() if starting and starting.deciding else 0

    def recorded(tick: Tick) -> Actions | None:
        nonlocal episodes
        ours = {stream: report for stream, report in tick.reports.items() if stream.behavior == behavior}
        for report in ours.values():
            if report.ended:
                writer.add_states(report.ended.select(env.copy_of(report.ended.agent_id) == copy))
        if copy in env.finished_copies():
            episodes -= 1
        if not episodes:
            return None
        deciding = {stream: report.deciding for stream, report in ours.items() if report.deciding}
        # Before the answer, so that a person who stops while thinking keeps their last step.
        for steps in deciding.values():
            writer.add_states(steps.select(env.copy_of(steps.agent_id) == copy))
        actions = answer(tick)
        for stream, steps in deciding.items():
            first = env.copy_of(steps.agent_id) == copy
            writer.add_actions(
                steps.agent_id[first], actions[stream].discrete[first], actions[stream].continuous[first]
            )
        return actions

    length = 0
    for _ in drive(env, recorded):
        length = 0 if copy in env.finished_copies() else length + 1
        if length > LONGEST_EPISODE:
            logger.warning("An episode has not ended after %s steps, so the recording stops.", f"{LONGEST_EPISODE:,}")
            return


class _Watched(gym.Wrapper):
    """Keeps the latest observation and info as the environment gave them."""

    latest: tuple[Any, ...]

    def reset(self, **options: Any) -> Any:  # type: ignore[override]
        result = self.env.reset(**options)
        self.latest, self.is_new = result, True
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.latest, self.is_new = result, False
        return result


class _Function:
    """Answers for a user's function, with its action checked and clipped as the environment will get it."""

    def __init__(self, function: Callable[..., Any], env: _Watched, codec: Codec) -> None:
        self._function, self._env, self._codec = function, env, codec
        self._steps, self._takes_info = 0, accepts(function, None, None)

    def __call__(self, tick: Tick) -> Actions:
        ((stream, report),) = tick.reports.items()
        if self._env.is_new and callable(reset := getattr(self._function, "reset", None)):
            reset()
        obs, *_, info = self._env.latest
        value = self._function(obs, info) if self._takes_info else self._function(obs)
        assert report.deciding is not None
        self._steps += 1
        try:
            return {stream: legal_action(self._codec, value, report.deciding)}
        except SpaceError as error:
            raise SpaceError(f"At step {self._steps:,} the player chose {value!r:.80}: {error}") from None


def _single_env(source: Any, kwargs: Mapping[str, Any], stack: ExitStack) -> gym.Env:
    found = resolve(source)
    if isinstance(found, Game):
        raise ConfigError("A function cannot play a Godot game. Record an agent, or use the plugin's own recorder.")
    env = make_with(partial(make_single, found), kwargs, {})
    if env is found:
        refuse_arguments(kwargs)
    if env is not found and hasattr(env, "close"):
        stack.callback(env.close)
    if not isinstance(env, gym.Env):
        raise ConfigError(f"A function is recorded in one gymnasium.Env, but env is {env!r:.60}. Pass one of those.")
    return env
