"""From the arguments of `train` to an open environment and its learners."""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from gearstick.algorithms import Context, find_algorithm
from gearstick.algorithms.sizes import check_saved_size
from gearstick.api.arguments import count, seconds
from gearstick.core import BehaviorSpec, ConfigError, StorageError
from gearstick.envs import CodecEnv, EnvConfig, RoleRules, reference
from gearstick.envs.workers.pool import Workers
from gearstick.rewards.defaults import signal_defaults
from gearstick.settings import Overrides, resolve_behavior
from gearstick.settings.document import merge
from gearstick.storage.agents import find_checkpoint
from gearstick.storage.checkpoints import Checkpoint
from gearstick.training.devices import find_device
from gearstick.training.learner import Learner
from gearstick.training.remote.remote_envs import ClusterCopies
from gearstick.training.self_play import self_play_defaults

logger = logging.getLogger(__name__)

DEFAULT_STEPS = 200_000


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


class Plan:
    """Settles each choice: the user's word first, then the resumed run's, then the tuned default."""

    def __init__(self, source: Any, options: Options, overrides: Overrides, earlier: Checkpoint | None) -> None:
        self._options, self._overrides, self._earlier = options, overrides, earlier
        saved = list(earlier.behaviors.values()) if earlier else []
        stored = saved[0].settings if saved else None
        algorithm = options.algorithm or overrides.get("trainer_type", stored.trainer_type if stored else "ppo")
        self._algorithm, self._kind = str(algorithm).lower(), find_algorithm(algorithm)
        if stored and stored.trainer_type != self._algorithm:
            raise ConfigError(f"The run in {options.out} uses {stored.trainer_type}. Resume it with that algorithm.")
        self.steps = self._choose("steps", "max_steps", sum(each.settings.max_steps for each in saved) or DEFAULT_STEPS)
        self._seed = self._choose("seed", "seed", (stored and stored.seed) or 0, least=0)
        self._copies = self._choose("envs", "envs", stored and stored.envs)
        self._device = find_device(options.device)
        # A resumed run must not meet the same episodes and noise again.
        self._seeds = np.random.SeedSequence([self._seed, sum(each.steps for each in saved)])
        init_path = None if earlier else overrides.get("init_path")
        self._initial = find_checkpoint(Path(init_path)) if init_path else None
        trained = earlier or self._initial
        rules = ((stored and stored.agents) or {}) | (overrides.get("agents") or {})
        self.recipe = EnvConfig(
            source,
            copies=self._copies,
            default_copies=earlier.run["width"] if earlier else self._kind.default_copies(self.steps),
            seed=int(self._seeds.generate_state(1)[0]),
            casting=RoleRules(
                {pattern: rule.model_dump() for pattern, rule in rules.items()},
                opposed=overrides.get("self_play", stored and stored.self_play) is not None,
            ),
            observations=overrides.get("observations") or {},
            trained=trained.codecs if trained else {},
        )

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
        if self._options.ray is not None:
            self.env = ClusterCopies(self._options.ray, self.recipe, workers, timeout)
            self._processes = self.env.host_count
        else:
            self._processes = workers or 1
            self.env = Workers(self.recipe, workers, timeout) if workers else self.recipe.open()
        return self.env

    def learners(self) -> dict[str, Learner]:
        self._reference = reference(self.recipe.source)
        if self._earlier and set(self._earlier.behaviors) != set(self.env.behaviors):
            raise StorageError(
                f"The run in {self._options.out} has the behaviours {', '.join(self._earlier.behaviors)}, "
                f"but this environment has {', '.join(self.env.behaviors)}. Start a new run."
            )
        agents = Counter(self.env.behavior_of.values() or list(self.env.behaviors))
        return {name: self._learner(name, steps) for name, steps in _shares(self.steps, agents).items()}

    def _learner(self, name: str, steps: int) -> Learner:
        codec = self.env.codecs[name]
        saved = self._earlier.behaviors[name] if self._earlier else None
        defaults = saved.settings.model_dump(mode="json") if saved else self._kind.tuned_defaults(codec.spec, steps)
        if self.recipe.casting.opposed and not defaults.get("self_play"):
            defaults["self_play"] = self_play_defaults(steps)
        defaults = merge(defaults, signal_defaults(self._overrides, defaults, steps))
        overrides = self._overrides
        for key, value in {"max_steps": steps, "seed": self._seed, "envs": self._copies}.items():
            overrides = overrides.with_value(key, value, key)
        settings = resolve_behavior(overrides, self._algorithm, defaults)
        _warn_of_missing_image(self._overrides, codec.spec)
        context = Context(self._seeds.spawn(1)[0], self._device, compile=self._options.compile)
        if saved:
            check_saved_size(saved.spec, saved.settings, saved.tensors)
            if (trained := saved.codec) is None:
                raise StorageError(f"The run in {self._options.out} was trained in Unity. Resume it with `learn`.")
            trained.check_compatible(codec)
            # An environment may report masks and bounds in some episodes only.
            codec.spec = saved.spec
            codec.masked |= trained.masked
            codec.bounded |= trained.bounded
        learner = Learner(name, codec.spec, settings, context)
        if saved:
            learner.resume(saved)
        elif self._initial:
            learner.initialise(self._initial.tensors_for(name), str(settings.init_path))
        return learner

    def snapshot(self, learners: Sequence[Learner]) -> Checkpoint:
        behaviors = {learner.name: learner.saved() for learner in learners}
        for name, saved in behaviors.items():
            saved.state["codec"] = self.env.codecs[name].to_json()
        run = {
            "env": self._reference,
            "envs": self.env.copies,
            "envs_per_process": math.ceil(self.env.copies / self._processes),
            "width": self.env.width,
            "agents": dict(self.env.behavior_of),
        }
        return Checkpoint(behaviors, run)

    def export(self, learner: Learner, path: Path) -> None:
        from gearstick.export import export_policy

        export_policy(learner.algorithm.policy, self.env.codecs[learner.name], path)


def _warn_of_missing_image(overrides: Overrides, spec: BehaviorSpec) -> None:
    encoder = overrides.get("network_settings.vis_encode_type", "simple")
    if encoder != "simple" and not any(len(each.shape) == 3 for each in spec.observation_specs):
        logger.warning("vis_encode_type is ignored, as nothing is read as an image. See the setting `observations`.")


def _shares(steps: int, agents: Mapping[str, int]) -> dict[str, int]:
    """`steps` split among the behaviours by their numbers of agents."""
    total = sum(agents.values())
    edges = [steps * reached // total for reached in accumulate(agents.values(), initial=0)]
    return {name: max(end - start, 1) for name, (start, end) in zip(agents, pairwise(edges), strict=True)}
