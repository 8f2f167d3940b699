"""The rules that an environment declares in its metadata, under any wrappers."""

from collections.abc import Mapping
from typing import Any

from gymnasium.spaces import Space

from gearstick.core import SpaceError
from gearstick.envs.making import layers
from gearstick.spaces.actions import ActionCodec
from gearstick.spaces.rules import RULES_KEY, by_part
from gearstick.spaces.structure import check_supported


def declared_rules(env: Any) -> Any:
    """Those of the outermost layer that has the key, as a wrapper may have metadata of its own. Otherwise None."""
    declaring = [layer for layer in layers(env) if RULES_KEY in _metadata(layer)]
    if not declaring:
        return None
    rules = _metadata(declaring[0])[RULES_KEY]
    # A wrapper passes on the very object that it finds.
    *_, author = (layer for layer in declaring if _metadata(layer)[RULES_KEY] is rules)
    inside, outside = _action_space(author), _action_space(env)
    if rules and inside != outside:
        raise SpaceError(
            f"{type(author).__name__} declares {RULES_KEY} for {inside}, but a wrapper makes that {outside}. "
            "Leave the wrapper out, or declare rules for its space with gearstick.wrappers.WithRules."
        )
    return rules


def rules_by_agent(env: Any, action_spaces: Mapping[str, Space]) -> dict[str, dict[str, Any]]:
    """A game's rule holds for each agent whose action has that part. One that fits none goes to all, to be refused."""
    if not (rules := by_part(declared_rules(env))):
        return dict.fromkeys(action_spaces, rules)
    parts = {}
    for agent, space in action_spaces.items():
        check_supported(space, "action")
        parts[agent] = {part.name for part in ActionCodec(space).root.walk()}
    known = set().union(*parts.values())
    return {
        agent: {name: kinds for name, kinds in rules.items() if name in own or name not in known}
        for agent, own in parts.items()
    }


def _metadata(env: Any) -> Mapping[str, Any]:
    metadata = getattr(env, "metadata", None)
    return metadata if isinstance(metadata, Mapping) else {}


def _action_space(env: Any) -> Any:
    """None for PettingZoo, whose agents each have one."""
    space = getattr(env, "single_action_space", None) or getattr(env, "action_space", None)
    return None if callable(space) else space
