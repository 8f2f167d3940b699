"""What a game says of its agents, as Gymnasium's spaces, and its observations as values of those."""

import math
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Space
from pydantic import BaseModel, BeforeValidator, Field, PositiveInt, ValidationError

from gearstick.core import SpaceError
from gearstick.spaces.batches import RowError, leaf_array, part_of
from gearstick.spaces.structure import ordered_dict, shape_of, subspaces

MAX_AGENTS = 1 << 16  # in one process
MAX_OBSERVED, MAX_CHOSEN = 1 << 22, 10_000  # values of one agent
_USUAL_POLICY = "shared_policy"

_as_list = BeforeValidator(lambda value: value if isinstance(value, list) else [value])


class _Observed(BaseModel):
    space: Literal["box", "discrete"]
    size: Annotated[list[PositiveInt], _as_list, Field(min_length=1, max_length=4)]


class _Chosen(BaseModel):
    action_type: Literal["continuous", "discrete"]
    size: PositiveInt


class _EnvInfo(BaseModel):
    """Older plugins send no names, and one pair of spaces for all agents."""

    n_agents: Annotated[int, Field(ge=1, le=MAX_AGENTS)]
    observation_space: Annotated[list[dict[str, _Observed]], _as_list]
    action_space: Annotated[list[dict[str, _Chosen]], _as_list]
    agent_policy_names: list[str] | None = None


class Agents(NamedTuple):
    policies: list[str]  # each agent's, in the game's order
    spaces: dict[str, tuple[Dict, Dict]]  # each policy's, for observations and for actions
    is_old_plugin: bool
    sorts_keys: bool  # as the oldest plugins do, which hides the order in which actions are declared


def read_agents(message: dict[str, Any]) -> Agents:
    """From the game's `env_info`."""
    try:
        info = _EnvInfo.model_validate(message)
    except ValidationError as error:
        first = error.errors()[0]
        raise SpaceError(f"{'.'.join(map(str, first['loc']))} is {first['input']!r:.60}. {first['msg']}.") from None
    policies = _for_each(info.agent_policy_names or [_USUAL_POLICY], info.n_agents, "agent_policy_names")
    observed = _for_each(info.observation_space, info.n_agents, "observation_space")
    chosen = _for_each(info.action_space, info.n_agents, "action_space")
    first_of: dict[str, int] = {}
    for agent, policy in enumerate(policies):
        other = first_of.setdefault(policy, agent)
        if (observed[agent], chosen[agent]) != (observed[other], chosen[other]):
            raise SpaceError(
                f"Agents {other} and {agent} have other spaces, but share the policy {policy!r}. "
                "Give them different policy names."
            )
    spaces = {name: (_observation_space(observed[i]), _action_space(chosen[i])) for name, i in first_of.items()}
    return Agents(policies, spaces, info.agent_policy_names is None, list(message) == sorted(message))


def _for_each(entries: list[Any], agents: int, field: str) -> list[Any]:
    if len(entries) not in (1, agents):
        raise SpaceError(f"{field} has {len(entries)} entries, but there are {agents} agents.")
    return entries * (agents // len(entries))


def _observation_space(parts: dict[str, _Observed]) -> Dict:
    _check_size("observation", sum(math.prod(part.size) for part in parts.values()), MAX_OBSERVED)
    return ordered_dict((key, _observed_part(key, part)) for key, part in parts.items())


def _observed_part(key: str, part: _Observed) -> Space:
    if part.space == "discrete":
        return Discrete(part.size[0])
    if "2d" in key and len(part.size) == 3:
        channels, height, width = part.size  # as it is declared. The bytes come with their channels last.
        return Box(0, 255, (height, width, channels), np.uint8)
    return Box(-np.inf, np.inf, tuple(part.size))  # Nothing keeps a game within the bounds that it may declare.


def _action_space(parts: dict[str, _Chosen]) -> Dict:
    _check_size("action", sum(part.size for part in parts.values()), MAX_CHOSEN)
    return ordered_dict(
        (key, Discrete(part.size) if part.action_type == "discrete" else Box(-1, 1, (part.size,)))
        for key, part in parts.items()
    )


def _check_size(what: str, size: int, most: int) -> None:
    if not size:
        raise SpaceError(f"An agent's {what} space is empty, as it is after a script error.")
    if size > most:
        raise SpaceError(f"An agent's {what} has {size:,} values, over the limit of {most:,}. Make it smaller.")


def is_camera(space: Space) -> bool:
    return space.dtype == np.uint8


def read_observations(space: Space, rows: list[Any]) -> dict[str, np.ndarray]:
    """An array for each key, from what each agent has sent. Raises `RowError`."""
    columns = {}
    for key, part in subspaces(space).items():
        values, name = part_of(rows, key, "obs"), f"obs.{key}"
        columns[key] = _pixels(values, part, name) if is_camera(part) else read_numbers(values, shape_of(part), name)
    return columns


def read_numbers(rows: list[Any], shape: tuple[int, ...], name: str) -> np.ndarray:
    """As `leaf_array`, but it explains what Godot's JSON makes of values that are no numbers."""
    try:
        return leaf_array(rows, len(rows), shape, name)
    except RowError as error:
        row = rows[error.row]
        for index, value in enumerate(row if isinstance(row, list) else [row]):
            place = f"{name}[{index}]" if isinstance(row, list) else name
            if value is None:
                fix = "That is how Godot sends NaN, and what a function gives after a script error."
                raise RowError(f"{place} is null. {fix}", error.row) from None
            if isinstance(value, str):
                fix = "Give numbers, and a vector's components one by one."
                raise RowError(f"{place} is the text {value!r:.60}. {fix}", error.row) from None
        raise


def _pixels(rows: list[Any], space: Space, name: str) -> np.ndarray:
    images = np.empty((len(rows), *shape_of(space)), np.uint8)
    height, width, channels = images.shape[1:]
    for row, text in enumerate(rows):
        try:
            # The Compatibility renderer adds an alpha to an image that the plugin declares as RGB.
            sent = 4 if channels == 3 and len(text) == 2 * height * width * 4 else channels
            images[row] = np.frombuffer(bytes.fromhex(text), np.uint8).reshape(height, width, sent)[..., :channels]
        except (TypeError, ValueError):
            problem = f"{name} is {text!r:.30}, but should be {images[row].size:,} bytes in hexadecimal."
            unseen = "A camera sees nothing unless the game is shown (`viz=True`)."
            raise RowError(f"{problem} {'Declare the size that it has.' if text else unseen}", row) from None
    return images
