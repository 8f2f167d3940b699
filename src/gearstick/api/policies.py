"""The networks of a trained agent, and which of them each name has."""

from typing import Any

import numpy as np
import torch

from gearstick.acting.actor import Actor, ExploringActor
from gearstick.acting.collector import Collector
from gearstick.acting.drive import Collectors
from gearstick.algorithms import (
    Context,
    Estimator,
    find_algorithm,
    restore_estimator,
    restore_planner,
    usual_simulations,
)
from gearstick.algorithms.sizes import check_saved_size
from gearstick.api.arguments import count
from gearstick.compiler import Isolation
from gearstick.core import ConfigError, StorageError
from gearstick.envs import Adapter, Codec, RoleRules
from gearstick.experience import with_prefix
from gearstick.networks import Policy
from gearstick.networks.user_encoder import MODULE_KEY
from gearstick.search.planner import MOST_SIMULATIONS, Planner
from gearstick.storage.checkpoints import Checkpoint, SavedBehavior


class Policies:
    """One for each behaviour. A copy or a pickle holds only the checkpoint, and builds the networks again."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.codecs = checkpoint.codecs  # An entry is replaced when its first mask or bounds come.
        self.roles = self.role_rules(opposed=False)
        self._restore()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"networks": {}, "_estimators": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._restore()

    def _restore(self) -> None:
        self.networks = {name: _restore_policy(saved) for name, saved in self.checkpoint.behaviors.items()}
        self._estimators: dict[str, Estimator | None] = {}

    def role_rules(self, *, opposed: bool) -> RoleRules:
        """Gives agents the policies that they had in training and, against an opponent, their teams."""
        rules = next(iter(self.checkpoint.behaviors.values())).settings.agents or {}
        keys = {"behavior", "team"} if opposed else {"behavior"}
        kept = {pattern: rule.model_dump(include=keys, exclude_none=True) for pattern, rule in rules.items()}
        agents = {pattern: rule for pattern, rule in kept.items() if rule}
        return RoleRules(agents, opposed=opposed, trained=self.checkpoint.run.get("agents", {}))

    def behavior(self, name: Any) -> str:
        """The behaviour that `name` is, or that the agent of that name has."""
        trained = self.roles.trained
        if name is not None:
            for behavior in (trained.get(str(name)), str(name), self.roles.trained_behavior(str(name))):
                if behavior in self.networks:
                    return behavior
        # An agent that appears in mid-game can have any name.
        if len(self.networks) == 1 and (name is None or trained):
            return next(iter(self.networks))
        raise ConfigError(f"name is {name!r}. Give one of {', '.join({**self.networks, **trained})}.")

    def codec(self, behavior: str) -> Codec:
        if behavior not in self.codecs:
            raise ConfigError(
                f"{behavior!r} was trained in Unity, so it has no Gymnasium spaces. "
                "Watch it with `gearstick learn --resume --inference`, or export it."
            )
        return self.codecs[behavior]

    def estimator(self, behavior: str) -> Estimator | None:
        """The behaviour's critic. That of a clone, which has taken no steps, has learned nothing."""
        if behavior not in self._estimators:
            saved, alone = self.checkpoint.behaviors[behavior], len(self.roles.trained) < 2
            found = restore_estimator(self.networks[behavior], saved.settings, saved.tensors, alone=alone)
            self._estimators[behavior] = found if saved.steps else None
        return self._estimators[behavior]

    def actors(self, seed: int | None, deterministic: bool, *, with_critics: bool = False) -> dict[str, Actor]:
        """`with_critics` keeps up the memory of each critic that has one."""
        context = Context(np.random.SeedSequence(seed), torch.device("cpu"), compile=True)
        actors: dict[str, Actor] = {}
        for behavior, policy in self.networks.items():
            estimator = self.estimator(behavior) if with_critics and policy.memory_size else None
            if estimator and estimator.trunk:
                actors[behavior] = ExploringActor(policy, context, estimator.trunk, deterministic=deterministic)
            else:
                actors[behavior] = Actor(policy, context, deterministic=deterministic)
        return actors

    def simulations(self, wanted: int | None = None) -> int:
        """How many to run before each move. 0 is the network alone, which is all that most agents have."""
        settings = next(iter(self.checkpoint.behaviors.values())).settings
        if wanted is None:
            return usual_simulations(settings)
        if (wanted := count("simulations", wanted, least=0)) > MOST_SIMULATIONS:
            raise ConfigError(f"simulations is {wanted:,}, but the limit is {MOST_SIMULATIONS:,}. Lower it.")
        if wanted and not settings.hyperparameters.searches:
            raise ConfigError(
                f"An agent of {settings.trainer_type} does not search, so it takes no `simulations=`, and no `env=` "
                "when it acts. Leave them out, or train with 'alphazero'."
            )
        return wanted

    def planner(self, seed: int | None, deterministic: bool) -> Planner:
        """An agent that searches has one behaviour."""
        ((behavior, saved),) = self.checkpoint.behaviors.items()
        context = Context(np.random.SeedSequence(seed), torch.device("cpu"), compile=True)
        policy = self.networks[behavior]
        return restore_planner(policy, saved.settings, saved.tensors, context, deterministic=deterministic)

    def actors_in(
        self, env: Adapter | None, seed: int, deterministic: bool, simulations: int | None = None
    ) -> dict[str, Actor]:
        """They search in `env`, if the agent does."""
        if env is None or not (simulations := self.simulations(simulations)):
            return self.actors(seed, deterministic)
        planner = self.planner(seed, deterministic)
        planner.simulations = simulations
        planner.enter(env)
        return dict.fromkeys(self.networks, planner)

    def collectors(
        self, seed: int, deterministic: bool, env: Adapter | None = None, simulations: int | None = None
    ) -> Collectors:
        actors = self.actors_in(env, seed, deterministic, simulations)
        return Collectors(lambda stream: Collector(actors[stream.behavior]))


def _restore_policy(saved: SavedBehavior) -> Policy:
    check_saved_size(saved.spec, saved.settings, saved.tensors)
    with Isolation():
        policy = find_algorithm(saved.settings.trainer_type).make_policy(saved.spec, saved.settings)
        try:
            policy.load_state_dict(with_prefix(saved.tensors, "policy."))
        except RuntimeError as error:
            if encoder := saved.settings.network_settings.encoder:
                difference = str(error).splitlines()[1].strip().replace(f"body.encoder.{MODULE_KEY}", "").rstrip(".")
                raise ConfigError(
                    f"The encoder {encoder} does not fit the saved weights: {difference:.500}. "
                    "Give the class and the arguments that the agent was trained with."
                ) from None
            raise StorageError(
                "The checkpoint's weights do not fit its settings. Undo any edit to its JSON."
            ) from error
    return policy
