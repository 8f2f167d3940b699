"""A trained agent: it acts, is scored, and is saved or exported. The files that it calls do the work."""

import copy
from collections.abc import Callable, Mapping
from contextlib import closing
from os import PathLike
from typing import Any, Self

from gearstick.acting.evaluation import Evaluation, evaluate, evaluation_copies
from gearstick.acting.explanation import Explanation
from gearstick.acting.opponents import Match
from gearstick.acting.video import record_video
from gearstick.api.agent_env import AgentEnv
from gearstick.api.arguments import count
from gearstick.api.encoders import bind_saved
from gearstick.api.env_arguments import mark_arguments
from gearstick.api.opponents import make_opponent
from gearstick.api.player import Player
from gearstick.api.policies import Policies
from gearstick.api.trust import NEEDS_TRUST, came_with
from gearstick.core.files import as_path
from gearstick.core.signatures import check_replaceable
from gearstick.reporting.episode_progress import EpisodeProgress
from gearstick.storage.agents import checkpoint_folder, find_checkpoint, save_agent
from gearstick.storage.checkpoints import Checkpoint
from gearstick.storage.recognition import run_holding


class Agent:
    """Made by `train` or `load`. It runs on the CPU, and can be copied and pickled."""

    interrupted = False  # Ctrl-C cut its training short

    def __init__(self, checkpoint: Checkpoint, env: Any = None, env_kwargs: Mapping[str, Any] | None = None) -> None:
        self._checkpoint = checkpoint.for_acting()
        self._policies = Policies(self._checkpoint)
        self._player, self._env = Player(self._policies), AgentEnv(self._policies, env, env_kwargs)

    @property
    def trained_steps(self) -> int:
        return self._checkpoint.steps

    @property
    def simulated_steps(self) -> int:
        """Those that its searches took in training, besides the `trained_steps`."""
        return sum(int(saved.tensors.get("simulated_steps", 0)) for saved in self._checkpoint.behaviors.values())

    def act(
        self,
        obs: Any,
        info: Mapping[str, Any] | None = None,
        *,
        deterministic: bool = True,
        name: Any = None,
        env: Any = None,
        simulations: int | None = None,
    ) -> Any:
        """A legal action, in the environment's own action space. Masks and bounds are read from `obs` and `info`.

        `name` is the PettingZoo agent. It selects the policy, and each name has a memory of its own.

        Given the `env` that `obs` has come from, an agent of alphazero searches from its present state, and leaves it
        as it was. Without one, or with 0 `simulations`, the network acts alone.
        """
        if env is None and simulations is None:
            return self._player.act(obs, info, bool(deterministic), name)
        return self._player.plan(env, simulations, obs, info, bool(deterministic), name)

    def act_batch(
        self, obs: Any, info: Any = None, *, deterministic: bool = True, name: Any = None, episode_start: Any = None
    ) -> Any:
        """As `act`, from what a Gymnasium vector environment gives to what its `step` takes.

        Each row has a memory of its own. `episode_start` is True for the rows in which `obs` begins an episode.
        """
        return self._player.act_batch(obs, info, bool(deterministic), name, episode_start)

    def explain(self, obs: Any, info: Mapping[str, Any] | None = None, *, name: Any = None) -> Explanation:
        """What `act` would do now, how sure the agent is, and what it expects to earn. Nothing in the agent changes."""
        return self._player.explain(obs, info, name)

    def reset(self, *, seed: int | None = None) -> None:
        """Clear the memory. Call it between episodes. With a `seed`, the samples that follow can be repeated."""
        self._player.reset(None if seed is None else count("seed", seed, least=0))

    def evaluate(
        self,
        env: Any = None,
        *,
        episodes: int = 100,
        seed: int = 0,
        deterministic: bool = True,
        envs: int | None = None,
        max_steps: int | None = None,
        opponent: "Agent | Callable[..., Any] | str | None" = None,
        progress: bool = True,
        env_kwargs: Mapping[str, Any] | None = None,
        simulations: int | None = None,
    ) -> Evaluation:
        """Play `episodes` in `env`, by default the one it was trained in. Nothing in the agent changes.

        Args:
            envs: Copies of the environment. By default a few, and no more than one process of the run had.
            max_steps: An episode that lasts this long is scored as it stands.
            opponent: In PettingZoo: "random", an agent, or a function from `(obs, info)` to an action. The agent
                plays each team equally often, for which `episodes` is rounded up, and only its own return counts.
            progress: Show the progress of a long evaluation on standard error.
            env_kwargs: The arguments of `env`. Without one, they are laid over those of the run.
            simulations: Before each move of an agent that searches; by default the run's. 0 is the network alone.
        """
        episodes, seed = count("episodes", episodes), count("seed", seed, least=0)
        envs = None if envs is None else count("envs", envs)
        max_steps = None if max_steps is None else count("max_steps", max_steps)
        # Some simulators allow only one copy in a process, and a function may keep track of its game.
        most = 1 if callable(opponent) else self._checkpoint.run.get("envs_per_process", 1)
        usual, kwargs = evaluation_copies(episodes, most), self._env.arguments(env, env_kwargs)
        with (
            self._env.opened(
                env,
                seed,
                kwargs,
                copies=envs,
                usual_copies=usual,
                opposed=opponent is not None,
                simulations=simulations,
            ) as opened,
            closing(EpisodeProgress()) as display,
        ):
            return evaluate(
                opened,
                self._policies.collectors(seed, deterministic, opened, simulations),
                episodes,
                max_steps=max_steps,
                opponent=make_opponent(_unwrapped(opponent), opened, seed, deterministic),
                progress=display if progress else None,
            )

    def record_video(
        self,
        path: str | PathLike[str],
        env: Any = None,
        *,
        episodes: int = 3,
        seed: int = 0,
        deterministic: bool = True,
        opponent: "Agent | Callable[..., Any] | str | None" = None,
        env_kwargs: Mapping[str, Any] | None = None,
        simulations: int | None = None,
    ) -> None:
        """Write a GIF of a few episodes. The environment must render "rgb_array" frames.

        Against an `opponent`, which is as in `evaluate`, the agent plays the first team.
        """
        file, episodes, seed = as_path("path", path), count("episodes", episodes), count("seed", seed, least=0)
        kwargs = self._env.arguments(env, env_kwargs)
        with self._env.opened(
            env, seed, kwargs, render=True, opposed=opponent is not None, simulations=simulations
        ) as opened:
            rival = make_opponent(_unwrapped(opponent), opened, seed, deterministic)
            match = Match(opened, self._policies.collectors(seed, deterministic, opened, simulations), rival)
            record_video(opened, match.answer, episodes, file)

    def export(
        self, path: str | PathLike[str], *, name: Any = None, probabilities: bool = False, form: str | None = None
    ) -> None:
        """Write one ONNX file that maps raw observations to the greedy action, checked against this agent.

        With `probabilities` it also gives those of every choice. `form` is "general", "godot" or "godot-old"; by
        default, that of the engine in which the agent was trained.
        """
        from gearstick.export import export_model

        behavior, file = self._policies.behavior(name), as_path("path", path)
        check_replaceable(file, ".onnx")
        policy, codec = self._policies.networks[behavior], self._policies.codecs.get(behavior)
        barracuda, env = self._checkpoint.run.get("barracuda", False), self._checkpoint.run.get("env")
        export_model(policy, codec, file, barracuda=barracuda, probabilities=probabilities, form=form, env=env)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the folder `path`, which `load` reads."""
        save_agent(self._checkpoint, as_path("path", path))

    def __copy__(self) -> Self:
        """The twin has its own memory, and shares only the environment that was given."""
        twin = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self)))
        twin._env.given, twin._env.kwargs = self._env.given, self._env.kwargs
        return twin

    def __deepcopy__(self, memo: dict) -> Self:
        return self.__copy__()


def _unwrapped(opponent: Any) -> Any:
    return opponent._policies if isinstance(opponent, Agent) else opponent


def load(
    path: str | PathLike[str],
    *,
    encoder: type | str | None = None,
    encoder_args: Mapping[str, Any] | None = None,
    trust: bool = False,
) -> Agent:
    """The agent in a folder written by `agent.save`, or the newest one of a run. `RUN/best` is the run's best.

    Loading runs no code unasked. An agent that has its own encoder needs that named again, or else `trust`.

    Args:
        encoder: The class that it was trained with, "module:Name" or "file.py:Name".
        encoder_args: They are laid over the stored ones.
        trust: Import the encoder that the run names and, later, an environment whose code came with the run.
            Stored arguments that could name files or code need it too.
    """
    folder = checkpoint_folder(as_path("path", path))
    checkpoint = find_checkpoint(folder)
    run, home = checkpoint.run, run_holding(folder) or folder
    run[NEEDS_TRUST] = not trust and (run.get(NEEDS_TRUST) or came_with(run.get("env"), home))
    mark_arguments(checkpoint, home, trust=trust)
    bind_saved(checkpoint, home, encoder=encoder, encoder_args=encoder_args, trust=trust)
    return Agent(checkpoint)
