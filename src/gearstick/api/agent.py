"""A trained agent: it acts, is scored, and is saved or exported."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from os import PathLike
from typing import Any, Self

import numpy as np
import torch

from gearstick.acting.actor import Actor
from gearstick.acting.collector import Collector
from gearstick.acting.drive import Collectors
from gearstick.acting.evaluation import Evaluation, evaluate
from gearstick.acting.video import record_video
from gearstick.algorithms import Context, find_algorithm
from gearstick.algorithms.sizes import check_saved_size
from gearstick.api.arguments import count
from gearstick.api.trust import NEEDS_TRUST, came_with, check_named_env
from gearstick.compiler import Isolation
from gearstick.core import ConfigError, Report, StorageError
from gearstick.core.files import as_path
from gearstick.core.signatures import check_replaceable
from gearstick.envs import Adapter, Codec, EnvConfig, RoleRules
from gearstick.envs.games import split_mask
from gearstick.experience import with_prefix
from gearstick.networks import Policy
from gearstick.spaces.warn_once import WarnOnce
from gearstick.storage.agents import checkpoint_folder, find_checkpoint, save_agent
from gearstick.storage.checkpoints import Checkpoint, SavedBehavior
from gearstick.storage.recognition import run_holding


class Agent:
    """Made by `train` or `load`. It runs on the CPU, and can be copied and pickled."""

    def __init__(self, checkpoint: Checkpoint, env: Any = None) -> None:
        self._checkpoint = checkpoint.for_acting()
        self._env = env  # as the user gave it; None leaves only the checkpoint's name for it
        self._codecs, self._warn = checkpoint.codecs, WarnOnce()
        self._roles = _trained_roles(checkpoint)
        self._seed: int | None = None
        self._players: dict[str, Collector] = {}
        self._ids: dict[Any, int] = {}  # of the names that `act` has met since `reset`
        self._restore_policies()

    @property
    def trained_steps(self) -> int:
        return self._checkpoint.steps

    def act(
        self, obs: Any, info: Mapping[str, Any] | None = None, *, deterministic: bool = True, name: Any = None
    ) -> Any:
        """A legal action, in the environment's own action space. Masks and bounds are read from `obs` and `info`.

        `name` is the PettingZoo agent. It selects the policy, and each name has a memory of its own.
        """
        behavior, deterministic = self._behavior(name), bool(deterministic)
        codec = self._codec(behavior)
        if deterministic not in self._actors:
            self._actors[deterministic] = self._make_actors(self._seed, deterministic)
        actor = self._actors[deterministic][behavior]
        if behavior not in self._players:
            self._players[behavior] = Collector(actor)
        self._players[behavior].actor = actor
        if self._roles.trained:
            obs, info = split_mask(codec.observation_space, obs, info)
        steps = codec.encode(obs, info, self._warn)
        self._codecs[behavior] = codec.having_seen(steps)
        steps.agent_id[0] = self._ids.setdefault(name, len(self._ids))
        actions, _, _ = self._players[behavior].step(Report(None, steps))
        assert actions is not None
        return codec.decode(actions, info)[0]

    def reset(self, *, seed: int | None = None) -> None:
        """Clear the memory. Call it between episodes. With a `seed`, the samples that follow can be repeated."""
        self._players.clear()
        self._ids.clear()
        if seed is not None:
            self._seed = count("seed", seed, least=0)
            self._actors.pop(False, None)

    def evaluate(
        self, env: Any = None, *, episodes: int = 100, seed: int = 0, deterministic: bool = True
    ) -> Evaluation:
        """Play `episodes` in `env`, by default the one it was trained in. Nothing in the agent changes."""
        episodes, seed = count("episodes", episodes), count("seed", seed, least=0)
        # Some simulators allow only one copy in a process.
        copies = min(episodes, max(episodes // 16, 8), 64, self._checkpoint.run.get("envs_per_process", 1))
        with self._opened(env, copies, seed) as opened:
            return evaluate(opened, self._collectors(seed, deterministic), episodes)

    def record_video(
        self,
        path: str | PathLike[str],
        env: Any = None,
        *,
        episodes: int = 3,
        seed: int = 0,
        deterministic: bool = True,
    ) -> None:
        """Write a GIF of a few episodes. The environment must render "rgb_array" frames."""
        file, episodes, seed = as_path("path", path), count("episodes", episodes), count("seed", seed, least=0)
        with self._opened(env, 1, seed, render=True) as opened:
            record_video(opened, self._collectors(seed, deterministic), episodes, file)

    def export(self, path: str | PathLike[str], *, name: Any = None) -> None:
        """Write one ONNX file that maps raw observations to the greedy action, checked against this agent."""
        from gearstick.export import export_model

        behavior, file = self._behavior(name), as_path("path", path)
        check_replaceable(file, ".onnx")
        barracuda = self._checkpoint.run.get("barracuda", False)
        export_model(self._policies[behavior], self._codecs.get(behavior), file, barracuda=barracuda)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the folder `path`, which `load` reads."""
        save_agent(self._checkpoint, as_path("path", path))

    def __getstate__(self) -> dict[str, Any]:
        """Compiled steps are made again when needed. The environment goes by its name, as in a saved agent."""
        players = {behavior: copy.copy(player) for behavior, player in self._players.items()}
        for player in players.values():
            del player.actor
        return vars(self) | {"_players": players, "_actors": {}, "_policies": {}, "_env": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._restore_policies()

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__()) | {"_env": self._env})
        return twin

    def __deepcopy__(self, memo: dict) -> Self:
        return self.__copy__()

    def _restore_policies(self) -> None:
        self._policies = {name: _restore_policy(saved) for name, saved in self._checkpoint.behaviors.items()}
        self._actors: dict[bool, dict[str, Actor]] = {}

    def _behavior(self, name: Any) -> str:
        """The behaviour that `name` is, or that the agent of that name has."""
        trained = self._roles.trained
        if name is not None:
            for behavior in (trained.get(str(name)), str(name), self._roles.trained_behavior(str(name))):
                if behavior in self._policies:
                    return behavior
        # An agent that appears in mid-game can have any name.
        if len(self._policies) == 1 and (name is None or trained):
            return next(iter(self._policies))
        raise ConfigError(f"name is {name!r}. Give one of {', '.join({**self._policies, **trained})}.")

    def _codec(self, behavior: str) -> Codec:
        if behavior not in self._codecs:
            raise ConfigError(
                f"{behavior!r} was trained in Unity, so it has no Gymnasium spaces. "
                "Watch it with `gearstick learn --resume --inference`, or export it."
            )
        return self._codecs[behavior]

    def _source(self, env: Any) -> Any:
        """The environment that the caller gives now, or gave to `train`, or else the one that the run names."""
        for given in (env, self._env):
            if given is not None:
                return given
        run = self._checkpoint.run
        if not isinstance(run.get("env"), str):
            raise ConfigError(
                "This agent's environment has no name by which to make it again. "
                "Pass it (`env=`), as in agent.evaluate(env)."
            )
        check_named_env(run["env"], needs_trust=run.get(NEEDS_TRUST, False))
        self._env = run["env"]
        return self._env

    @contextmanager
    def _opened(self, env: Any, copies: int, seed: int, *, render: bool = False) -> Iterator[Adapter]:
        codecs = {behavior: self._codec(behavior) for behavior in self._policies}
        config = EnvConfig(self._source(env), None, copies, seed, render, self._roles, trained=codecs)
        with closing(config.open()) as opened:
            for behavior, codec in opened.codecs.items():
                if behavior not in codecs:
                    raise ConfigError(
                        f"The environment needs a policy for {behavior!r}, but this agent has {', '.join(codecs)}. "
                        "Use an environment with the agents that it was trained with."
                    )
                codecs[behavior].check_compatible(codec)
            yield opened

    def _make_actors(self, seed: int | None, deterministic: bool) -> dict[str, Actor]:
        context = Context(np.random.SeedSequence(seed), torch.device("cpu"), compile=True)
        return {name: Actor(policy, context, deterministic=deterministic) for name, policy in self._policies.items()}

    def _collectors(self, seed: int, deterministic: bool) -> Collectors:
        actors = self._make_actors(seed, deterministic)
        return Collectors(lambda stream: Collector(actors[stream.behavior]))


def _trained_roles(checkpoint: Checkpoint) -> RoleRules:
    """Gives agents the policies that they had in training. Teams and groups matter only there."""
    rules = next(iter(checkpoint.behaviors.values())).settings.agents or {}
    behaviors = {pattern: {"behavior": rule.behavior} for pattern, rule in rules.items() if rule.behavior}
    return RoleRules(behaviors, trained=checkpoint.run.get("agents", {}))


def _restore_policy(saved: SavedBehavior) -> Policy:
    check_saved_size(saved.spec, saved.settings, saved.tensors)
    with Isolation():
        policy = find_algorithm(saved.settings.trainer_type).make_policy(saved.spec, saved.settings)
        try:
            policy.load_state_dict(with_prefix(saved.tensors, "policy."))
        except RuntimeError as error:
            raise StorageError(
                "The checkpoint's weights do not fit its settings. Undo any edit to its JSON."
            ) from error
    return policy


def load(path: str | PathLike[str], *, trust: bool = False) -> Agent:
    """The agent in a folder written by `agent.save`, or the newest one of a run. `RUN/best` is the run's best.

    Loading runs no code. If the environment's code came with the run, it is later imported only on `trust`.
    """
    folder = checkpoint_folder(as_path("path", path))
    checkpoint = find_checkpoint(folder)
    run = checkpoint.run
    run[NEEDS_TRUST] = not trust and (run.get(NEEDS_TRUST) or came_with(run.get("env"), run_holding(folder) or folder))
    return Agent(checkpoint)
