"""`Bandit`: one decision for each context, and one reward for each decision."""

import threading
from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import Any, Self, cast

import numpy as np
from gymnasium.spaces import Space

from gearstick.api.arguments import count
from gearstick.bandits.cats import CATS
from gearstick.bandits.columns import Columns
from gearstick.bandits.igw import IGW
from gearstick.bandits.learner import Learner
from gearstick.bandits.pending import Pending
from gearstick.bandits.rounds import Arrays
from gearstick.bandits.saving import damaged, load_state, save_state
from gearstick.bandits.settings import BanditSettings, CATSSettings, Given, IGWSettings, read_settings
from gearstick.bandits.translation import Translator
from gearstick.core import ConfigError
from gearstick.core.files import as_path
from gearstick.core.signatures import check_replaceable
from gearstick.experience import with_prefix
from gearstick.networks import Policy
from gearstick.spaces.batches import all_true, numeric, to_float32
from gearstick.spaces.codec import Codec


@dataclass(frozen=True, eq=False)
class Choice:
    """From `choose_batch`, each field has a leading axis."""

    action: Any
    density: Any  # the probability of the choices, times the density of the continuous values in their own units
    id: Any


def make_learner(codec: Codec, settings: BanditSettings, seed: int, *, support: bool = False) -> Learner:
    if isinstance(settings, CATSSettings):
        return Learner(partial(CATS, codec.spec, settings), settings, seed)
    assert isinstance(settings, IGWSettings)
    return Learner(partial(IGW, codec.spec, settings, support=support), settings, seed)


class Bandit:
    """Learns which action earns the most in each context, from the rewards of its own choices.

    It can be shared between threads, copied and pickled.

    Args:
        context_space: What is known before a decision, as any space that an agent could observe.
        action_space: Any space that an agent could act in. A Box needs both bounds.
        method: "igw", capped inverse-gap weighting, or "cats".
        settings: A dict, or the path of a YAML file.
    """

    def __init__(
        self, context_space: Space, action_space: Space, seed: int = 0, *, method: str = "igw", settings: Given = None
    ) -> None:
        translator = Translator.of(context_space, action_space)
        self._start(translator, method, read_settings(method, settings), count("seed", seed, least=0))

    def _start(self, translator: Translator, method: str, settings: BanditSettings, seed: int) -> None:
        self.method, self.settings, self._translator = method, settings, translator
        self._learner = make_learner(translator.codec, settings, seed, support=translator.columns is not None)
        if isinstance(trained := self._learner.trained, IGW) and trained.support:
            trained.support.requires_grad_(False)  # Its own choices must not change what the log is known to hold.
        self._fingerprints = np.zeros(0, np.uint64)  # of the rows of the log that it was fitted to
        self._pending, self._lock = Pending(settings.max_pending), threading.Lock()

    @property
    def context_space(self) -> Space:
        return self._translator.codec.observation_space

    @property
    def action_space(self) -> Space:
        return self._translator.codec.action_space

    @property
    def columns(self) -> Columns | None:
        """Those of the log, if it was fitted to one."""
        return self._translator.columns

    @property
    def pending(self) -> int:
        """How many choices wait for their reward."""
        return self._pending.waiting

    @property
    def rewards(self) -> int:
        """How many rewards it has had."""
        return self._learner.rounds.end

    def choose(self, context: Any, *, mask: Any = None, bounds: Any = None) -> Choice:
        """A legal action, which may explore. `mask` and `bounds` are as an environment's `info` would hold them."""
        choices = self._choose(context, mask, bounds, single=True)
        return Choice(choices.action, float(choices.density[0]), int(choices.id[0]))

    def choose_batch(self, contexts: Any, *, mask: Any = None, bounds: Any = None) -> Choice:
        """As `choose`, with a leading axis on everything."""
        return self._choose(contexts, mask, bounds, single=False)

    def learn(self, choice: Any, reward: Any) -> None:
        """Give a choice, or its id, the reward that it earned; or several choices theirs. More is better."""
        ids, rewards = _ids_and_rewards(choice, reward)
        with self._lock:
            if len(ids):
                self._learner.add(self._pending.settle(ids, rewards))

    def best(self, context: Any, *, mask: Any = None, bounds: Any = None) -> Any:
        """The legal action that seems best. It does not explore, and waits for no reward."""
        return self._best(context, mask, bounds, single=True)

    def best_batch(self, contexts: Any, *, mask: Any = None, bounds: Any = None) -> Any:
        return self._best(contexts, mask, bounds, single=False)

    def density(self, context: Any, action: Any, *, mask: Any = None, bounds: Any = None) -> float:
        """The density with which `choose` would now pick `action`."""
        with self._lock:
            batch, _ = self._translator.read(context, mask, bounds, single=True)
            batch |= self._translator.read_action(action)
            if not self._translator.is_within_bounds(batch):
                return 0.0
            return float(self._learner.call("explore", batch)["densities"].prod(dtype=float))

    def _choose(self, contexts: Any, mask: Any, bounds: Any, *, single: bool) -> Choice:
        with self._lock:
            batch, exact = self._translator.read(contexts, mask, bounds, single=single)
            draws = self._learner.rng.random((len(batch["obs.0"]), self._learner.method.draws), np.float32)
            drawn = self._learner.call("explore", batch | {"draws": draws})
            density = drawn.pop("densities").prod(-1, dtype=float)
            ids, expired = self._pending.wait(batch | drawn | {"density": density.astype(np.float32)})
            if expired and self.settings.missing_reward is not None:
                rewards = np.full(len(expired["density"]), self.settings.missing_reward, np.float32)
                self._learner.add(expired | {"reward": rewards})
            return Choice(self._translator.write(drawn, exact, single=single), density, ids)

    def _best(self, contexts: Any, mask: Any, bounds: Any, *, single: bool) -> Any:
        with self._lock:
            batch, exact = self._translator.read(contexts, mask, bounds, single=single)
            return self._translator.write(self._learner.call("greedy", batch), exact, single=single)

    def export(self, path: str | PathLike[str]) -> None:
        """Write one ONNX file that maps raw contexts to the best action, checked against this bandit."""
        from gearstick.export import export_policy

        file = as_path("path", path)
        check_replaceable(file, ".onnx")
        with self._lock:
            # A method has all of a policy that the exporter uses.
            export_policy(cast(Policy, self._learner.method), self._translator.codec, file)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the folder `path`, with the rounds that it learns from and the choices that still wait."""
        save_state(as_path("path", path), *self.__getstate__())

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """The bandit that `save` or `fit` wrote. It goes on just as that one would have."""
        folder = as_path("path", path)
        state, bandit = load_state(folder), cls.__new__(cls)
        try:
            bandit.__setstate__(state)
        except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
            raise damaged(folder, error) from error
        return bandit

    def __getstate__(self) -> tuple[dict[str, Any], Arrays]:
        with self._lock:
            learned, arrays = self._learner.state()
            arrays |= {f"pending.{name}": column for name, column in self._pending.held().items()}
            data = {"method": self.method, "settings": self.settings.model_dump(), "choices": self._pending.end}
            data |= {"spaces": self._translator.to_json(), "learner": learned}
        return data, arrays | {"fingerprints": self._fingerprints}

    def __setstate__(self, state: tuple[dict[str, Any], Arrays]) -> None:
        data, arrays = state
        settings = read_settings(data["method"], data["settings"])
        self._start(Translator.from_json(data["spaces"]), data["method"], settings, 0)
        self._learner.restore(data["learner"], arrays)
        self._pending.restore(with_prefix(arrays, "pending."), data["choices"])
        self._fingerprints = arrays["fingerprints"]


def fitted_bandit(translator: Translator, settings: BanditSettings, fitted: Learner, rows: np.ndarray) -> Bandit:
    """`rows` are the fingerprints of its log."""
    bandit = Bandit.__new__(Bandit)
    bandit._start(translator, "igw", settings, 0)
    bandit._learner.restore(*fitted.state())
    bandit._fingerprints = rows
    return bandit


def fitted_rows(bandit: Bandit) -> np.ndarray:
    return bandit._fingerprints


def _ids_and_rewards(choice: Any, reward: Any) -> tuple[np.ndarray, np.ndarray]:
    given = [getattr(each, "id", each) for each in choice] if isinstance(choice, list | tuple) else choice
    ids, rewards = numeric(getattr(given, "id", given)), numeric(reward)
    if ids is None or (ids.size and ids.dtype.kind not in "iu"):
        raise ConfigError(f"choice is {choice!r:.60}. Give what `choose` returned, or its id.")
    if rewards is None or rewards.size != ids.size:
        wanted = "a number" if ids.size == 1 else f"{ids.size:,} numbers, one for each choice"
        raise ConfigError(f"reward is {reward!r:.60}. Give {wanted}.")
    ids, rewards = ids.astype(np.int64).ravel(), to_float32(rewards).ravel()
    if not all_true(finite := np.isfinite(rewards)):
        raise ConfigError(
            f"The reward of choice {ids[~finite][0]} is {rewards[~finite][0]}. It must be finite. "
            "If it is not known, leave that choice out."
        )
    return ids, rewards
