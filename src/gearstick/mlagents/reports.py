"""The figures of `learn`, under the names that ML-Agents gives them: its console line and its TensorBoard tags."""

import logging
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import yaml

from gearstick.core import printable
from gearstick.reporting.events import EventFile
from gearstick.storage.run_folder import RunFolder
from gearstick.training.learner import Learner
from gearstick.training.loop import Loop, Observer
from gearstick.training.statistics import Summary

logger = logging.getLogger(__name__)

_TAGS = {
    "return": "Environment/Cumulative Reward",
    "group_return": "Environment/Group Cumulative Reward",
    "episode_length": "Environment/Episode Length",
    "entropy": "Policy/Entropy",
    "learning_rate": "Policy/Learning Rate",
    "epsilon": "Policy/Epsilon",
    "beta": "Policy/Beta",
    "discrete_entropy_coefficient": "Policy/Discrete Entropy Coeff",
    "continuous_entropy_coefficient": "Policy/Continuous Entropy Coeff",
    "gail_policy_estimate": "Policy/GAIL Policy Estimate",
    "gail_expert_estimate": "Policy/GAIL Expert Estimate",
    "gail_gradient_loss": "Policy/GAIL Grad Mag Loss",
    "gail_beta": "Policy/GAIL Beta",
    "policy_loss": "Losses/Policy Loss",
    "value_loss": "Losses/Value Loss",
    "baseline_loss": "Losses/Baseline Loss",
    "q1_loss": "Losses/Q1 Loss",
    "q2_loss": "Losses/Q2 Loss",
    "curiosity_forward_loss": "Losses/Curiosity Forward Loss",
    "curiosity_inverse_loss": "Losses/Curiosity Inverse Loss",
    "rnd_loss": "Losses/RND Loss",
    "gail_loss": "Losses/GAIL Loss",
    "gail_kl_loss": "Losses/GAIL KL Loss",
    "cloning_loss": "Losses/Pretraining Loss",
    "elo": "Self-play/ELO",
}
# ML-Agents' trainers of these names log a "Value Estimate", and their policy loss without its sign.
_ON_POLICY = ("ppo", "poca")


def tag(key: str, trainer: str) -> str:
    """Figures that ML-Agents does not have keep their own names."""
    kind, _, rest = key.partition("/")
    if kind == "env":
        return rest
    of_signal = {"reward": "Reward", "baseline": "Baseline Estimate"}
    of_signal["value"] = "Value Estimate" if trainer in _ON_POLICY else "Value"
    return f"Policy/{rest.capitalize()} {of_signal[kind]}" if rest and kind in of_signal else _TAGS.get(key, key)


def tagged_scalars(summary: Summary, learner: Learner) -> dict[str, float]:
    """Where ML-Agents defines a figure differently, its definition, so that old and new curves can be compared."""
    scalars, settings = dict(summary.scalars), learner.settings
    per_step = {key: scalars.pop(key) for key in summary.scalars if key.startswith("reward/")}
    if length := scalars.get("episode_length"):
        scalars |= {key: reward * length for key, reward in per_step.items()}
        scalars["episode_length"] = length - 1
        if extrinsic := settings.reward_signals.extrinsic:
            scalars["reward/extrinsic"] = extrinsic.strength * (scalars["return"] + scalars.get("group_return", 0.0))
    if "policy_loss" in scalars and settings.trainer_type in _ON_POLICY:
        scalars["policy_loss"] = abs(scalars["policy_loss"])
    # A period with no update still has the entropy of each part of the action.
    branches, dimensions = (
        [value for key, value in scalars.items() if key.startswith(f"entropy/{half}.")]
        for half in ("discrete", "continuous")
    )
    if branches or dimensions:
        scalars.setdefault("entropy", sum(branches) + sum(dimensions) / max(len(dimensions), 1))
    return {tag(key, settings.trainer_type): value for key, value in scalars.items()}


def console_line(learner: Learner, summary: Summary, steps: int, seconds: float) -> str:
    scalars = summary.scalars
    parts = [printable(learner.name), f"Step: {steps}", f"Time Elapsed: {seconds:.3f} s"]
    if "return" not in scalars:
        parts.append("No episode was completed since last summary")
    else:
        parts.append(f"Mean Reward: {scalars['return']:.3f}")
        if "group_return" in scalars and learner.algorithm.table.mates:
            parts.append(f"Mean Group Reward: {scalars['group_return']:.3f}")
        else:
            parts.append(f"Std of Reward: {np.std(summary.samples['return']):.3f}")
    parts.append("Training" if learner.learning else "Not Training")
    if "elo" in scalars and "return" in scalars:
        parts.append(f"ELO: {scalars['elo']:.3f}")
    return f"[INFO] {'. '.join(parts)}."


class Reports(Observer):
    """`lessons` is read at each summary."""

    def __init__(self, folder: RunFolder, lessons: Mapping[str, int]) -> None:
        self._folder, self._lessons = folder, lessons
        self._events: dict[str, EventFile] = {}
        self._reported_at: dict[str, int] = {}

    def on_learner(self, loop: Loop, learner: Learner) -> None:
        self._reported_at[learner.name] = learner.steps
        folder = self._folder.layout.files(learner.name).folder
        events = self._events[learner.name] = EventFile(self._folder.manifest, folder, learner.steps)
        settings = yaml.safe_dump(learner.settings.model_dump(mode="json"), sort_keys=False)
        events.text("Hyperparameters", f"```\n{settings}```")
        if loop.endless:
            return
        if learner.finished:
            logger.warning(
                "%s has finished, at step %d. Raise max_steps to train it further.", learner.name, learner.steps
            )
        else:
            plan = f"{learner.settings.trainer_type}, from step {learner.steps} to {learner.settings.max_steps}"
            logger.info("Training %s with %s, on %s.", learner.name, plan, learner.context.device)

    def on_close(self, loop: Loop) -> None:
        if loop.steps and not loop.endless:
            finished = all(learner.finished for learner in loop.learners.values())
            logger.info("The results are in %s.%s", self._folder.path, "" if finished else " Go on with --resume.")

    def on_summary(self, loop: Loop, learner: Learner, summary: Summary) -> None:
        steps = summary.steps - summary.steps % learner.settings.summary_freq
        if steps <= self._reported_at[learner.name]:  # the part of a period with which a run ends
            return
        self._reported_at[learner.name] = steps
        events = self._events[learner.name]
        lessons = {f"Environment/Lesson Number/{name}": number for name, number in self._lessons.items()}
        events.scalars(steps, tagged_scalars(summary, learner) | lessons)
        for key, values in summary.samples.items():
            if key in ("return", "group_return") or key.startswith("env/"):
                events.histogram(steps, f"{tag(key, learner.settings.trainer_type)}_hist", values)
        with suppress(OSError):  # A closed terminal or pipe must not end the run.
            print(console_line(learner, summary, steps, loop.seconds), flush=True)
