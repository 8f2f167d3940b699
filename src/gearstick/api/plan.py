"""From the arguments of `train` to an open environment and its learners."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from gearstick.algorithms import Context, find_algorithm
from gearstick.api.arguments import count, seconds
from gearstick.core import ConfigError, StorageError
from gearstick.envs import Casting, Codec, CodecEnv, Recipe, reference
from gearstick.envs.workers.pool import Workers
from gearstick.rewards.defaults import signal_defaults
from gearstick.runs.run_folder import find_checkpoint
from gearstick.settings import Overrides, resolve_behavior
from gearstick.settings.document import merge
from gearstick.training.checkpoints import Checkpoint
from gearstick.training.devices import find_device
from gearstick.training.hosts.remote_envs import ClusterCopies
from gearstick.training.learner import Learner
from gearstick.training.loop import Loop
from gearstick.training.self_play import self_play_defaults

DEFAULT_STEPS = 200_000


@dataclass(frozen=True)
class Options:
    """The arguments of `train`, unchecked. The command line leaves `algorithm` and `steps` None unless typed."""

    algorithm: str | None
    steps: int | None
    seed: int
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
        usual_steps = overrides.get("max_steps", sum(each.settings.max_steps for each in saved) or DEFAULT_STEPS)
        self.steps = count("steps", usual_steps if options.steps is None else options.steps)
        self._device = find_device(options.device)
        # A resumed run must not meet the same episodes and noise again.
        self._seed = count("seed", options.seed, least=0)
        self._seeds = np.random.SeedSequence([self._seed, sum(each.steps for each in saved)])
        rules = ((stored and stored.agents) or {}) | (overrides.get("agents") or {})
        self.recipe = Recipe(
            source,
            copies=None if options.envs is None else count("envs", options.envs),
            default_copies=earlier.run["width"] if earlier else self._kind.default_copies(self.steps),
            seed=int(self._seeds.generate_state(1)[0]),
            casting=Casting(
                {pattern: rule.model_dump() for pattern, rule in rules.items()},
                opposed=overrides.get("self_play", stored and stored.self_play) is not None,
            ),
        )

    def open(self) -> CodecEnv:
        workers = count("workers", self._options.workers, least=0)
        timeout = seconds("worker_timeout", self._options.worker_timeout)
        self.env: CodecEnv
        if self._options.ray is not None:
            self.env = ClusterCopies(self._options.ray, self.recipe, workers, timeout)
        else:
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
        settings = resolve_behavior(self._overrides.with_value("max_steps", steps, "steps"), self._algorithm, defaults)
        context = Context(self._seeds.spawn(1)[0], self._device, compile=self._options.compile)
        if saved:
            trained = Codec.from_json(saved.state["codec"])
            trained.check_compatible(codec)
            # An environment may report masks and bounds in some episodes only.
            codec.spec = saved.spec
            codec.masked |= trained.masked
            codec.bounded |= trained.bounded
        learner = Learner(name, codec.spec, settings, context)
        if saved:
            learner.resume(saved)
        elif settings.init_path:
            learner.initialise(find_checkpoint(Path(settings.init_path)).tensors_for(name), settings.init_path)
        return learner

    def snapshot(self, loop: Loop) -> Checkpoint:
        behaviors = {name: learner.saved() for name, learner in loop.learners.items()}
        for name, saved in behaviors.items():
            saved.state["codec"] = self.env.codecs[name].to_json()
        run = {"env": self._reference, "envs": self.env.copies, "width": self.env.width, "seed": self._seed}
        return Checkpoint(behaviors, run | {"agents": dict(self.env.behavior_of)})


def _shares(steps: int, agents: Mapping[str, int]) -> dict[str, int]:
    """`steps` split among the behaviours by their numbers of agents."""
    total = sum(agents.values())
    edges = [steps * reached // total for reached in accumulate(agents.values(), initial=0)]
    return {name: max(end - start, 1) for name, (start, end) in zip(agents, pairwise(edges), strict=True)}
