"""`init`: a run that starts from a trained agent, with defaults that keep what that agent has learned."""

import logging
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from gearstick.algorithms import find_algorithm
from gearstick.algorithms.sizes import check_saved_size, check_sizes
from gearstick.api.agent import Agent
from gearstick.api.defaults import settings_over, tuned_settings
from gearstick.compiler import Isolation
from gearstick.core import BehaviorSpec, ConfigError
from gearstick.core.files import as_path
from gearstick.settings import TRAINERS, BehaviorSettings, NetworkSettings, Overrides
from gearstick.settings.behavior import DEFAULT_ALGORITHM
from gearstick.settings.document import merge
from gearstick.settings.fields import describe
from gearstick.storage.agents import find_checkpoint
from gearstick.storage.checkpoints import Checkpoint
from gearstick.training.carrying import carried_policy, has_same_head
from gearstick.training.start import FineTune, Start, Weights

logger = logging.getLogger(__name__)

# These come from the new run's tuned defaults. The other hyperparameters are the source's.
_OF_THE_NEW_RUN = (
    "batch_size",
    "buffer_size",
    "buffer_init_steps",
    "steps_per_update",
    "reward_signal_steps_per_update",
    "learning_rate",
    "learning_rate_schedule",
    "beta",
    "beta_schedule",
    "target_kl",
    "advantage_floor",
    "save_replay_buffer",
)
# The source's encoder is code, which `with_encoder` imports only on trust.
_NEVER_INHERITED = {"deterministic", "encoder", "encoder_args"}
_OF_THE_HEAD = {"continuous_head", "bins", "action_range", "initial_std"}


@dataclass(frozen=True)
class Source:
    """What a run is fine-tuned from."""

    checkpoint: Checkpoint
    path: Path | None  # None for an agent in memory

    @classmethod
    def find(cls, init: object, overrides: Overrides) -> Self | None:
        """From the argument `init`, or else the setting init_path."""
        written = overrides.get("init_path")
        if init is not None and written:
            logger.warning("`init=` is given, so the setting init_path is ignored.")
        if isinstance(init, Agent):
            return cls(init._checkpoint, None)
        if init is not None and not isinstance(init, str | os.PathLike):
            raise ConfigError(f"init is {describe(init)}. Give an agent, or the folder of a run or of a saved agent.")
        if init is None and not written:
            return None
        path = Path(written) if init is None else as_path("init", init)
        return cls(find_checkpoint(path), path)

    @property
    def settings(self) -> BehaviorSettings:
        return next(iter(self.checkpoint.behaviors.values())).settings

    @property
    def folder(self) -> Path:
        """Where any code that came with it lies."""
        return self.path or Path()

    def algorithm(self, overrides: Overrides) -> str:
        """Its own, unless the user's hyperparameters are of another."""
        own = self.settings.trainer_type
        fits = overrides.document.block("hyperparameters").keys() <= TRAINERS[own].model_fields.keys()
        return own if fits else DEFAULT_ALGORITHM

    def plan(
        self, name: str, spec: BehaviorSpec, overrides: Overrides, algorithm: str, steps: int, env: str | None
    ) -> tuple[BehaviorSettings, Start]:
        """Where the policy cannot be carried over there is nothing to keep, and the run gets the usual defaults."""
        saved, label = self.checkpoint.saved_for(name), str(self.path or "the agent")
        check_saved_size(saved.spec, saved.settings, saved.tensors)
        overrides = overrides.with_value("init_path", self.path and str(self.path), "init")
        kind = find_algorithm(algorithm)
        defaults = fine_tuning_defaults(kind.tuned_defaults(spec, steps), algorithm, steps, saved.settings)
        settings = settings_over(defaults, overrides, algorithm, steps)
        check_sizes(spec, settings)
        with Isolation():
            policy = carried_policy(saved, kind.make_policy(spec, settings), settings)
        if policy is not None:
            return settings, FineTune(saved, policy, label)
        logger.warning(
            "The policy of %s does not fit this run's spaces, network or algorithm, so this is no fine-tuning. To move "
            "it to another network or algorithm, `record` it and start from a `clone` of that.",
            label,
        )
        return tuned_settings(overrides, algorithm, spec, steps, env=env), Weights.of(self.checkpoint, label)


def fine_tuning_defaults(tuned: dict[str, Any], algorithm: str, steps: int, source: BehaviorSettings) -> dict[str, Any]:
    """Over an algorithm's `tuned` defaults: the networks and the discount of the `source`, and a gentle start."""
    kind, old = TRAINERS[algorithm], source.model_dump(mode="json")
    same_head = has_same_head(source, kind)
    left_out = _NEVER_INHERITED if same_head else _NEVER_INHERITED | _OF_THE_HEAD
    network = {key: value for key, value in old["network_settings"].items() if key not in left_out}
    if kind.learns_std and not same_head:
        network["initial_std"] = 0.3  # The source has no spread that this head could take.
    inherited: dict[str, Any] = {"network_settings": network}
    if source.trainer_type == algorithm:
        hyperparameters = old["hyperparameters"].items()
        inherited["hyperparameters"] = {key: value for key, value in hyperparameters if key not in _OF_THE_NEW_RUN}
    if extrinsic := source.reward_signals.extrinsic:
        inherited["reward_signals"] = {"extrinsic": {"gamma": extrinsic.gamma, "strength": extrinsic.strength}}
    # The tuned rate suits the tuned width, and is too high for a wider network.
    usual_width = NetworkSettings.model_validate(tuned.get("network_settings", {})).widths[0]
    rate = _usual(tuned, algorithm)["learning_rate"] * min(usual_width / max(source.network_settings.widths), 1)
    gentle = {"learning_rate": rate} | gentle_start(tuned, algorithm, steps)
    return merge(merge(tuned, inherited), {"hyperparameters": gentle})


def gentle_start(tuned: dict[str, Any], algorithm: str, steps: int) -> dict[str, Any]:
    """The hyperparameters that differ because the policy is trained already. It explores as a run does at its end."""
    usual = _usual(tuned, algorithm)
    if "policy_warmup_steps" not in usual:  # a user's own algorithm
        return {"learning_rate": usual["learning_rate"] / 10}
    gentle = {
        # It grows as rollouts do. A run of 10,000 steps gets no more than a ninth of the rate.
        "policy_warmup_steps": round(300 * math.sqrt(steps)),
        "beta": usual.get("beta", 0) / 10,
        "entropy_target_schedule": "constant",
        "pink_warmup": False,
        "init_entcoef": usual.get("init_entcoef", 0) / 10,  # for a source that has none to give
        "initial_epsilon": usual.get("final_epsilon"),
    }
    return {key: value for key, value in gentle.items() if key in usual}


def full_pace(spec: BehaviorSpec, settings: BehaviorSettings) -> dict[str, Any]:
    """The usual values of those hyperparameters that `settings` have from the `gentle_start`."""
    algorithm, steps = settings.trainer_type, settings.max_steps
    tuned = find_algorithm(algorithm).tuned_defaults(spec, steps)
    usual, gentle = _usual(tuned, algorithm), gentle_start(tuned, algorithm, steps)
    return {key: usual[key] for key, value in gentle.items() if getattr(settings.hyperparameters, key) == value}


def _usual(tuned: dict[str, Any], algorithm: str) -> dict[str, Any]:
    fields = TRAINERS[algorithm].model_fields
    return {key: field.default for key, field in fields.items()} | tuned.get("hyperparameters", {})
