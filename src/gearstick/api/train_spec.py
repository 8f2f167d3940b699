"""From the arguments of `train` to an open environment, and what `run` is to do in it."""

import logging
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from os import PathLike
from typing import Any

import numpy as np

from gearstick.acting.evaluation import evaluation_copies
from gearstick.algorithms import find_algorithm
from gearstick.api.advisers import find_adviser, shorten_warm_up
from gearstick.api.arguments import count, seconds
from gearstick.api.defaults import DEFAULT_STEPS, tuned_settings
from gearstick.api.encoders import with_encoder
from gearstick.api.env_arguments import NOT_STORED, storable
from gearstick.api.env_choice import EnvChoice
from gearstick.api.fine_tuning import Source, full_pace
from gearstick.core import BehaviorSpec, ConfigError, EnvError, GearstickError, StorageError
from gearstick.core.files import as_path
from gearstick.envs import Codec, CodecEnv, EnvConfig, RoleRules, reference
from gearstick.envs.workers.pool import Workers
from gearstick.settings import BehaviorSettings, Overrides, check_overrides
from gearstick.settings.behavior import DEFAULT_ALGORITHM, EVALUATION_KEYS
from gearstick.settings.hyperparameters import TRAINERS, known_algorithm
from gearstick.storage.checkpoints import Checkpoint, SavedBehavior
from gearstick.training.devices import find_device
from gearstick.training.evaluator import EVAL_SEED, Evaluator, Schedule
from gearstick.training.remote.cluster_envs import ClusterCopies
from gearstick.training.spec import BehaviorPlan, RunSpec
from gearstick.training.start import FineTune, Fresh, Resume, Start
from gearstick.training.task_change import TaskChange

logger = logging.getLogger(__name__)

_EVALUATIONS, _EVAL_EPISODES, _EVAL_MAX_STEPS = 20, 20, 10_000


@dataclass(frozen=True)
class Options:
    """The arguments of `train`, unchecked. None leaves the choice to the settings or the resumed run."""

    algorithm: str | None
    steps: int | None
    seed: int | None
    envs: int | None
    workers: int
    out: str | PathLike[str] | None
    resume: bool
    force: bool
    progress: bool
    device: str
    compile: bool
    worker_timeout: float
    ray: str | None
    env_kwargs: Mapping[str, Any] | None
    eval_env: Any
    eval_env_kwargs: Mapping[str, Any] | None
    eval_every: int | None
    eval_episodes: int | None
    trust: bool
    init: Any = None
    adviser: Any = None


class TrainSpec(RunSpec):
    """Settles each choice: the user's word first, then the resumed run's or `init`'s, then the tuned default."""

    def __init__(self, source: Any, options: Options, overrides: Overrides, earlier: Checkpoint | None) -> None:
        self._options, self._overrides, self._earlier = options, overrides, earlier
        saved = list(earlier.behaviors.values()) if earlier else []
        stored = saved[0].settings if saved else None
        self._init = init = None if earlier else Source.find(options.init, overrides)
        self.fine_tunes, self.task_change = init is not None, TaskChange()
        usual = stored.trainer_type if stored else init.algorithm(overrides) if init else DEFAULT_ALGORITHM
        self._algorithm = known_algorithm(options.algorithm or overrides.get("trainer_type", usual))
        kind = find_algorithm(self._algorithm)
        if stored and stored.trainer_type != self._algorithm:
            raise ConfigError(f"The run in {options.out} uses {stored.trainer_type}. Resume it with that algorithm.")
        check_overrides(overrides, self._algorithm)
        self.steps = self._choose("steps", "max_steps", sum(each.settings.max_steps for each in saved) or DEFAULT_STEPS)
        self._seed = self._choose("seed", "seed", (stored and stored.seed) or 0, least=0)
        self._copies = self._choose("envs", "envs", stored and stored.envs)
        self.adviser = find_adviser(options.adviser)
        if self.adviser and options.ray is not None:
            raise ConfigError("Ray's actors choose their actions far from the adviser. Use `workers=` with no `ray=`.")
        if self.adviser and overrides.get("advice") is None:
            overrides = overrides.with_value("advice", {}, "adviser")
        self.compile, self.device = options.compile, find_device(options.device)
        # A resumed run must not meet the same episodes and noise again.
        self._seeds = np.random.SeedSequence([self._seed, sum(each.steps for each in saved)])
        self.seed = int(self._seeds.generate_state(1)[0])
        trained, folder = init.checkpoint if init else earlier, as_path("out", options.out or ".")
        before, home = (init.settings, init.folder) if init else (stored, folder)
        self._overrides = with_encoder(overrides, before, home, trust=options.trust)
        rules = ((stored and stored.agents) or {}) | (overrides.get("agents") or {})
        choice = EnvChoice(overrides, stored, folder, trust=options.trust)
        self.env_kwargs = choice.arguments("env_kwargs", options.env_kwargs)
        self._schedule = self._choose_schedule(stored)
        self._eval_env: Any
        self._eval_env, self._eval_kwargs = (
            choice.held_out(options.eval_env, options.eval_env_kwargs) if self._schedule else (None, {})
        )
        # Now, because an environment may change what it is given.
        self._about_envs = {"env_kwargs": storable(self.env_kwargs), "eval_env_kwargs": storable(self._eval_kwargs)}
        # A person can follow only one episode at a time.
        copies = 1 if self.adviser and self.adviser.is_person else kind.default_copies(self.steps)
        self._config = EnvConfig(
            source,
            num_envs=self._copies,
            default_num_envs=earlier.run["width"] if earlier else copies,
            seed=self.seed,
            roles=RoleRules(
                {pattern: rule.model_dump() for pattern, rule in rules.items()},
                opposed=overrides.get("self_play", stored and stored.self_play) is not None,
            ),
            observations=overrides.get("observations") or {},
            trained=trained.codecs if trained else {},
            resume=earlier is not None,
            kwargs=self.env_kwargs,
            searched=TRAINERS[self._algorithm].searches,
        )

    def _choose_schedule(self, stored: BehaviorSettings | None) -> Schedule | None:
        """Any word on evaluation turns it on, unless eval_every is 0."""
        every = self._choose("eval_every", "eval_every", stored and stored.eval_every, least=0)
        episodes = self._choose("eval_episodes", "eval_episodes", stored and stored.eval_episodes)
        said = [getattr(self._options, key, None) for key in EVALUATION_KEYS]
        said += [self._overrides.get(key) for key in EVALUATION_KEYS]
        if every == 0 or all(each is None for each in (every, *said)):
            return None
        max_steps = self._overrides.get("eval_max_steps", stored and stored.eval_max_steps)
        every = every or max(self.steps // _EVALUATIONS, 1)
        return Schedule(every, episodes or _EVAL_EPISODES, max_steps or _EVAL_MAX_STEPS)

    def _choose(self, argument: str, key: str, fallback: Any, least: int = 1) -> Any:
        """The `argument` if it was given, or else the setting `key` that means the same."""
        given, written = getattr(self._options, argument), self._overrides.get(key)
        if given is None:
            return fallback if written is None else written
        given = count(argument, given, least)
        if written not in (None, given):
            logger.warning("`%s=` is %d, so the setting %s (%d) is ignored.", argument, given, key, written)
        return given

    def open(self) -> CodecEnv:
        workers = count("workers", self._options.workers, least=0)
        timeout = seconds("worker_timeout", self._options.worker_timeout)
        self.env: CodecEnv
        # A search runs beside its environment, so its workers act as well, as Ray's do.
        if self._options.ray is not None or (workers and self._config.searched):
            self.env = ClusterCopies(self._options.ray, self._config, workers, timeout)
            self._processes = self.env.host_count
        else:
            self._processes = workers or 1
            self.env = Workers(self._config, workers, timeout) if workers else self._config.open()
        source = self._config.source
        self._name = reference(source)
        if self._overrides.get("env") not in (None, self._name, source if isinstance(source, str) else None):
            self._overrides.document.warn(("env",), "ignored, because the run was given another. The rest applies")
        return self.env

    def open_evaluator(self) -> Evaluator | None:
        """Call it after `open`. Its copies run in this process, and are no more than one process trains in."""
        if self._schedule is None:
            return None
        is_held_out = self._eval_env is not None
        config = EnvConfig(
            self._eval_env if is_held_out else self._config.source,
            default_num_envs=evaluation_copies(self._schedule.episodes, self.description()["envs_per_process"]),
            seed=EVAL_SEED,
            roles=replace(self._config.roles, trained=self.env.behavior_of),
            trained=self.env.codecs,
            kwargs=self._eval_kwargs if is_held_out else self.env_kwargs | self._eval_kwargs,
            searched=self._config.searched,
        )
        try:
            self.evaluator = Evaluator(config, self.env, self._schedule, compile=self.compile)
        except Exception as error:
            if isinstance(error, GearstickError) and not error.__cause__:
                raise
            cause = str(error) if isinstance(error, GearstickError) else f"{error!r}."
            if self.env.first_copy is not None:
                cause += " If a process can hold only one copy, train in other processes (`workers=`)."
            raise EnvError(f"Cannot open the environment for evaluation. {cause}") from error
        return self.evaluator

    def plan(self, name: str, spec: BehaviorSpec) -> BehaviorPlan:
        stored = self._resumed(name).settings if self._earlier else None
        spec = self.env.behaviors[name]
        steps = _shares(self.steps, Counter(self.env.behavior_of.values() or list(self.env.behaviors)))[name]
        overrides = self._overrides
        for key, value in {"max_steps": steps, "seed": self._seed, "envs": self._copies}.items():
            overrides = overrides.with_value(key, value, key)
        start: Start = Resume(self._earlier) if self._earlier else Fresh()
        if self._init:
            settings, start = self._init.plan(name, spec, overrides, self._algorithm, steps, self._name)
        else:
            settings = tuned_settings(overrides, self._algorithm, spec, steps, stored, env=self._name)
        settings = settings.model_copy(update=self._env_settings())
        if self.adviser and not stored and overrides.get("hyperparameters.buffer_init_steps") is None:
            shorten_warm_up(settings)
        _warn_of_missing_image(overrides, spec)
        # Another algorithm explores in another way, so its returns in training say nothing about these.
        if isinstance(start, FineTune) and start.saved.settings.trainer_type == self._algorithm:
            agents = self.env.num_envs * max(len(self.env.behavior_of), 1)
            self.task_change.watch(name, start.saved.state["recent_returns"], full_pace(spec, settings), agents)
        return BehaviorPlan(spec, settings, self._seeds.spawn(1)[0], start)

    def _env_settings(self) -> dict[str, Any]:
        every, episodes, max_steps = self._schedule or (None, None, None)
        return self._about_envs | {
            "env": self._name,
            "eval_env": None if self._eval_env is None else reference(self._eval_env) or NOT_STORED,
            "eval_every": every,
            "eval_episodes": episodes,
            "eval_max_steps": max_steps,
        }

    def description(self) -> dict[str, Any]:
        return {
            "env": self._name,
            "envs": self.env.num_envs,
            "envs_per_process": math.ceil(self.env.num_envs / self._processes),
            "width": self.env.width,
            "agents": dict(self.env.behavior_of),
        }

    def codec(self, name: str) -> Codec:
        return self.env.codecs[name]

    def _resumed(self, name: str) -> SavedBehavior:
        """What the run holds of this behaviour, once the environment is seen to fit it."""
        assert self._earlier is not None
        if set(self._earlier.behaviors) != set(self.env.behaviors):
            raise StorageError(
                f"The run in {self._options.out} has the behaviours {', '.join(self._earlier.behaviors)}, "
                f"but this environment has {', '.join(self.env.behaviors)}. Start a new run."
            )
        saved, codec = self._earlier.behaviors[name], self.env.codecs[name]
        if (trained := saved.codec) is None:
            raise StorageError(f"The run in {self._options.out} was trained in Unity. Resume it with `learn`.")
        trained.check_compatible(codec)
        return saved


def _warn_of_missing_image(overrides: Overrides, spec: BehaviorSpec) -> None:
    encoder = overrides.get("network_settings.vis_encode_type", "simple")
    if encoder != "simple" and not any(len(each.shape) == 3 for each in spec.observation_specs):
        logger.warning("vis_encode_type is ignored, as nothing is read as an image. See the setting `observations`.")


def _shares(steps: int, agents: Mapping[str, int]) -> dict[str, int]:
    """`steps` split among the behaviours by their numbers of agents."""
    total = sum(agents.values())
    edges = [steps * reached // total for reached in accumulate(agents.values(), initial=0)]
    return {name: max(end - start, 1) for name, (start, end) in zip(agents, pairwise(edges), strict=True)}
