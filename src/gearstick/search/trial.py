"""The proof, before any search, that copies of an environment replay it and leave it alone."""

from copy import deepcopy
from typing import Any

import numpy as np

from gearstick.core import EnvError, GearstickError
from gearstick.envs import Codec
from gearstick.envs.games import is_pettingzoo
from gearstick.envs.making import innermost
from gearstick.envs.simulator import ADD_STATE_METHODS, Outcome, Simulator
from gearstick.search.candidates import Columns
from gearstick.search.growth import SEEDS
from gearstick.search.guide import Guide, Position, actions_of
from gearstick.search.tree import unmasked

# A game is played for longer, as only its end shows whether the rewards add up to 0.
_STEPS, _MOVES = 20, 200


def try_copies(
    guide: Guide, codec: Codec, simulator: Simulator, position: Position, rng: np.random.Generator, *, expendable: bool
) -> None:
    """Play at random in one environment, and then again with a new copy for every step.

    The first is the real one if that is `expendable`, and it must then be reset. Whatever copies share with it, or
    lose, makes the second play differ.
    """
    in_game = is_pettingzoo(position.env)

    def encoded(obs: Any, info: Any, final: bool) -> Columns:
        return guide.encode(codec, [(obs, info)], in_game=in_game, final=final)

    def figures(outcome: Outcome) -> Columns:
        seen = {} if outcome.terminated else encoded(outcome.obs, outcome.info, outcome.truncated)
        return seen | {"the reward": np.array(outcome.reward), "the ending": np.array(outcome[2:4])}

    state, played = simulator.root(), []
    env = simulator.original(expendable=expendable)
    obs, info = position.obs, position.info
    for _ in range(_MOVES if in_game else _STEPS):
        evaluated = guide.evaluate(encoded(obs, info, False))
        legal = np.flatnonzero(unmasked(evaluated["logits"][0]))
        # Twice, as an environment may change the action that it is given.
        action, same_action = actions_of(codec, evaluated, np.zeros(2, int), rng.choice(legal).repeat(2))
        outcome = simulator.step_in_place(env, action, seed := int(rng.integers(SEEDS)))
        played.append((same_action, seed, figures(outcome)))
        obs, info = outcome.obs, outcome.info
        if outcome.terminated or outcome.truncated:
            break

    for number, (action, seed, expected) in enumerate(played, 1):
        try:
            simulator.step(state, deepcopy(action), seed + 1)  # A detour, which must leave no trace.
            state, outcome = simulator.step(state, action, seed)
        except GearstickError:
            raise
        except Exception as error:
            raise _refusal(simulator, f"step {number} of a copy raised {error!r:.200}") from error
        if differing := _difference(codec, expected, figures(outcome)):
            raise _refusal(simulator, f"{differing} differs in step {number}")


def _difference(codec: Codec, expected: Columns, found: Columns) -> str | None:
    names = {f"obs.{i}": spec.name for i, spec in enumerate(codec.spec.observation_specs)}
    for key in reversed(expected):
        if key not in found or not np.allclose(expected[key], found[key], rtol=1e-5, atol=0):
            return names.get(key) or (key if key.startswith("the ") else "what is legal")
    return None


def _refusal(simulator: Simulator, cause: str) -> EnvError:
    if simulator.has_own_methods:
        fix = "Make get_state() return all that its steps change, and set_state(state) put all of that back."
    else:
        fix = f"It may keep some state outside itself, in a global, a class or compiled code. {ADD_STATE_METHODS}"
    return EnvError(
        f"A search needs copies that replay {type(innermost(simulator.real)).__name__}, but {cause}. {fix} "
        "Any chance must come from `random`, `numpy.random`, or a generator that the environment keeps."
    )
