"""An environment as a search sees it: states that can be stepped again and again, while the real one stays as it is."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from gymnasium.vector import VectorEnv

from gearstick.core import EnvError
from gearstick.envs.chance import Chance, Source, generators_in, global_generators, is_generator, source_of
from gearstick.envs.copying import Copier, Uncopyable
from gearstick.envs.games import is_pettingzoo, is_turn_based
from gearstick.envs.making import innermost, layers
from gearstick.envs.reading import mask_method, read_step
from gearstick.spaces.batches import snapshot
from gearstick.spaces.masks import MASK_KEY

ADD_STATE_METHODS = (
    "Give it the methods get_state(), which returns all that its steps change, and set_state(state), which puts "
    "that back. Or use 'ppo' or 'sac', which copy nothing."
)
WHAT_CAN_BE_SEARCHED = "A search plans for one player, or for two who take turns in a PettingZoo AECEnv."

# These only check how they are used. Around a board game they would take half of a simulated step's time.
_CHECKERS = {"OrderEnforcingWrapper", "AssertOutOfBoundsWrapper", "TerminateIllegalWrapper"}


class State(NamedTuple):
    env: Any  # a copy, around any part that is not copied
    saved: Any  # the state of that part


class Outcome(NamedTuple):
    """Of one step. The reward is the mover's, and the observation is for whoever moves next."""

    obs: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]
    turn_changes: bool
    by_chance: bool  # the step drew a random number, so it may go otherwise next time


def check_searchable(env: Any) -> None:
    label = type(innermost(env)).__name__
    if isinstance(env, VectorEnv):
        raise EnvError(
            f"A search copies one environment at a time, but {label} is a vector environment. "
            "Give an id, a class or a function that makes one copy."
        )
    if not is_pettingzoo(env):
        return
    if not is_turn_based(env):
        cause = f"the agents of {label} move at once"
    elif getattr(env, "metadata", {}).get("is_parallelizable"):
        cause = f"the metadata of {label} has is_parallelizable, which says that its agents move at once"
    elif (players := len(getattr(env, "possible_agents", None) or env.agents)) > 2:
        cause = f"{label} has {players} agents"
    else:
        return
    raise EnvError(f"{WHAT_CAN_BE_SEARCHED} But {cause}. Use 'ppo' or 'poca'.")


class Engine:
    """The part of an environment that is saved and loaded, and not copied. Most have none."""

    def __init__(self) -> None:
        self.stand_ins: dict[int, Any] = {}  # for a `Copier`

    def first_state(self) -> Any:
        return self.save()

    def save(self) -> Any:
        return None

    def load(self, saved: Any) -> None: ...

    def new_generators(self) -> list[Any]:
        """Those that `load` may have put in."""
        return []

    def close(self) -> None: ...


class OwnMethods(Engine):
    """A layer that has `get_state` and `set_state` is stepped itself, and put back when the search ends."""

    def __init__(self, holder: Any) -> None:
        self._holder, self._layers = holder, list(layers(holder))
        self.stand_ins = {id(layer): layer for layer in self._layers}
        self._attributes = [dict(vars(layer)) for layer in self._layers]
        self._real = self.save()

    def save(self) -> Any:
        return _apart(self._holder.get_state())

    def load(self, saved: Any) -> None:
        self._holder.set_state(_apart(saved))

    def new_generators(self) -> list[Any]:
        pairs = zip(self._layers, self._attributes, strict=True)
        changed = [each for layer, real in pairs for key, each in vars(layer).items() if each is not real.get(key)]
        return list(filter(is_generator, changed))

    def close(self) -> None:
        try:
            self.load(self._real)
        finally:
            # Also counters and the like, which are no part of its state.
            for layer, attributes in zip(self._layers, self._attributes, strict=True):
                vars(layer).clear()
                vars(layer).update(attributes)


def _apart(state: Any) -> Any:
    """The methods may hand over their lists and arrays as they are. What cannot be copied is taken to be a snapshot."""
    try:
        return Copier({}).copy(state)
    except Uncopyable:
        return state


class Atari(Engine):
    """The search plays on a second emulator, `spare`."""

    def __init__(self, real: Any, spare: Any) -> None:
        self._real, self._spare = real, spare
        self.stand_ins = {id(real): spare, id(spare): spare}

    def first_state(self) -> Any:
        return self._real.cloneState()

    def save(self) -> Any:
        return self._spare.cloneState()

    def load(self, saved: Any) -> None:
        self._spare.restoreState(saved)


class Simulator:
    """One real environment, for the length of one search. `watched` are the places of generators that steps use."""

    def __init__(self, env: Any, engine: Engine, generators: list[Any], chance: Chance, watched: set[int] | None):
        self.real, self._engine, self._chance = env, engine, chance
        self._stand_ins = {id(generator): generator for generator in generators} | engine.stand_ins
        self._sources = dict(enumerate(chance.borrow(generators)))
        if watched is not None:
            self._sources = {place: source for place, source in self._sources.items() if place in watched}
        self._is_game, self._label = is_pettingzoo(env), type(innermost(env)).__name__
        self._has_mask_method = not self._is_game and mask_method(env) is not None
        self.has_own_methods = isinstance(engine, OwnMethods)
        self.drawn_from: set[int] = set()
        self.stakes: set[float] = set()  # the sizes of a game's rewards; infinite for one before the end

    def root(self) -> State:
        env = self.real
        while type(env).__name__ in _CHECKERS and type(env).__module__.startswith("pettingzoo."):
            env = env.env
        try:
            env = Copier(self._stand_ins, with_spaces=True).copy(env)
        except Uncopyable as error:
            raise self._refusal(error) from None
        if vars(inner := innermost(env)).get("render_mode") == "human":  # It would show every simulated step.
            inner.render_mode = None
        return State(env, self._engine.first_state())

    def step(self, state: State, action: Any, seed: int) -> tuple[State, Outcome]:
        """`state` stays as it is. The same `seed` gives the same luck."""
        try:
            env = Copier(self._stand_ins).copy(state.env)
        except Uncopyable as error:
            raise self._refusal(error) from None
        self._engine.load(state.saved)
        outcome = self.step_in_place(env, action, seed)
        return State(env, self._engine.save()), outcome

    def original(self, *, expendable: bool) -> Any:
        """For `step_in_place`: the real environment if that may be stepped, or else a copy that stands for it."""
        if expendable and not isinstance(self._engine, Atari):  # Its sticky actions cannot be replayed.
            return self.real
        state = self.root()
        self._engine.load(state.saved)
        return state.env

    def step_in_place(self, env: Any, action: Any, seed: int) -> Outcome:
        chance, sources = self._chance, self._sources_now()
        for place, source in sources.items():
            chance.seed(source, seed + place)
        step = self._move(env, action) if self._is_game else self._step(env, action)
        drawn_from = [place for place, source in sources.items() if chance.has_drawn(source, seed + place)]
        self.drawn_from.update(drawn_from)
        return Outcome(*step, bool(drawn_from))

    def _sources_now(self) -> dict[int, Source]:
        if not (new := self._engine.new_generators()):
            return self._sources
        return self._sources | dict(enumerate(map(source_of, new), len(self._stand_ins)))

    def _step(self, env: Any, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any], bool]:
        obs, reward, terminated, truncated, info = read_step(env.step(action))
        if self._has_mask_method and not terminated and info.get(MASK_KEY) is None:
            info[MASK_KEY] = snapshot(mask_method(env)())  # type: ignore[misc]
        return obs, reward, terminated, truncated, info, False

    def _move(self, env: Any, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any], bool]:
        mover = env.agent_selection
        env.step(action)
        rewards = env.rewards
        if len(rewards) == 2 and abs(sum(rewards.values())) > 1e-4 * abs(rewards[mover]):
            raise self._not_zero_sum(rewards)
        obs, _, terminated, truncated, info = read_step(env.last())
        if rewards[mover]:
            self.stakes.add(abs(float(rewards[mover])) if terminated else math.inf)
        return obs, rewards[mover], terminated, truncated, info, env.agent_selection != mover

    def _not_zero_sum(self, rewards: dict[Any, Any]) -> EnvError:
        return EnvError(
            f"A step of {self._label} gave the rewards {rewards}, but a search takes one player's gain to be the "
            "other's loss. Make the two add up to 0 at every step, such as 1 and -1. Or use 'ppo' with self_play."
        )

    def _refusal(self, error: Uncopyable) -> EnvError:
        place = ".".join(key for key in error.path if key != "env")
        return EnvError(
            f"A search must copy {self._label}, but its attribute {place} holds a {error.kind} that cannot be copied. "
            f"{ADD_STATE_METHODS}"
        )


class Simulators:
    """Opens environments of one kind for search after search, and remembers what it learns of them."""

    def __init__(self) -> None:
        # Seeding a generator for each step takes time, so that is done only for those that steps have drawn from.
        self._watched: set[int] = set()
        self._emulator: Any = None
        self._stakes: set[float] = set()

    @property
    def pay_one_stake(self) -> bool:
        """Whether games have so far paid the same for every win, and nothing before their end."""
        return len(self._stakes) == 1 and math.inf not in self._stakes

    @contextmanager
    def opened(self, envs: Sequence[Any], seed: int, *, watch_all: bool = False) -> Iterator[list[Simulator]]:
        chance, simulators, shared = Chance(seed), list[Simulator](), global_generators()
        with ExitStack() as stack:

            @stack.callback
            def give_back() -> None:
                moved = chance.give_back()
                self._watched.update(*(each.drawn_from for each in simulators), () if watch_all else moved)
                if len(self._stakes) < 2:
                    self._stakes.update(*(each.stakes for each in simulators))

            for env in envs:
                generators = list({id(each): each for each in (*shared, *generators_in(env))}.values())
                stack.callback((engine := self._engine(env)).close)
                simulators.append(Simulator(env, engine, generators, chance, None if watch_all else self._watched))
            yield simulators

    def _engine(self, env: Any) -> Engine:
        for layer in layers(env):
            if hasattr(type(layer), "get_state") and hasattr(type(layer), "set_state"):
                return OwnMethods(layer)
        if type(emulator := vars(inner := innermost(env)).get("ale")).__name__ != "ALEInterface":
            return Engine()
        if self._emulator is None:
            spare = copy.deepcopy(inner)  # This makes a new one, with the same game.
            # Sticky actions come from a generator that cannot be seeded in mid-game, so plans leave them out.
            spare.ale.setFloat("repeat_action_probability", 0.0)
            spare.ale.setBool("display_screen", False)
            spare.load_game()
            self._emulator = spare.ale
        return Atari(emulator, self._emulator)
