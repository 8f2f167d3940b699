"""Action spaces with rules, random reports for them, and a judge of actions that shares no code with gearstick."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf, Tuple

from gearstick.acting.states import States
from gearstick.envs import Codec
from gearstick.networks import Policy
from gearstick.settings import NetworkSettings

OBSERVATIONS = Box(-1, 1, (3,))


def limits(value):
    return tuple(value) if isinstance(value, list) else (value, value)


def inner_spaces(space):
    """By key, with a OneOf's choice of arm first."""
    if isinstance(space, OneOf):
        return {"index": Discrete(len(space)), **dict(enumerate(space.spaces))}
    return dict(enumerate(space.spaces)) if isinstance(space, Tuple) else getattr(space, "spaces", None)


def leaves(space, name="action"):
    if (inner := inner_spaces(space)) is None:
        return {name: space}
    return {found: leaf for key, part in inner.items() for found, leaf in leaves(part, f"{name}.{key}").items()}


def in_force(space, value, name="action"):
    """The values of the leaves that count, by name."""
    if (inner := inner_spaces(space)) is None:
        return {name: value}
    values = {"index": value[0], value[0]: value[1]} if isinstance(space, OneOf) else {key: value[key] for key in inner}
    return {found: x for key, own in values.items() for found, x in in_force(inner[key], own, f"{name}.{key}").items()}


@dataclass
class Case:
    space: gym.Space
    rules: dict

    @cached_property
    def leaves(self):
        return leaves(self.space)

    def parents(self, name):
        after = self.rules.get(name, {}).get("after", [])
        return [after] if isinstance(after, str) else after

    def report(self, rng, share=0.75):
        """A mask or bounds for each leaf, by name. About `share` of the choices are legal."""
        spaces, report = self.leaves, {}
        for name, space in spaces.items():
            rows = [spaces[parent].n for parent in self.parents(name)]
            if isinstance(space, Box):
                low = rng.choice([0, 0.125, 0.25], (*rows, *space.shape), p=[0.7, 0.2, 0.1])
                report[name] = low, low + rng.choice([-0.125, 0, 0.25, 0.625], low.shape, p=[0.03, 0.07, 0.3, 0.6])
            elif isinstance(space, MultiBinary):
                report[name] = rng.choice(3, (*rows, *space.shape), p=[(1 - share) / 2, (1 - share) / 2, share])
            else:
                report[name] = rng.random((*rows, *space.shape, np.max(getattr(space, "nvec", 0)) or space.n)) < share
        return report

    def info(self, report):
        def nested(space, name, boxes):
            if (inner := inner_spaces(space)) is None:
                return report[name] if isinstance(space, Box) == boxes else None
            return {key: nested(part, f"{name}.{key}", boxes) for key, part in inner.items()}

        return {"action_mask": nested(self.space, "action", False), "action_bounds": nested(self.space, "action", True)}

    def is_legal(self, action, report, *, some_values=False):
        """With `some_values`, a Box need only have a legal value. Otherwise it may have many, along a first axis."""
        values, spaces = in_force(self.space, action), self.leaves
        for name, value in values.items():
            rule, space = self.rules.get(name, {}), spaces[name]
            row = tuple(values[parent] - spaces[parent].start for parent in self.parents(name))
            if isinstance(space, Box):
                (low, high), (least, most) = (side[row] for side in report[name]), limits(rule.get("sum", [-9, 9]))
                if some_values:
                    legal = (low <= high).all() and low.sum() <= most + 1e-9 and high.sum() >= least - 1e-9
                else:
                    total = np.sum(value, -1, dtype=float)
                    inside = (value >= low - 1e-7).all() and (value <= high + 1e-7).all()
                    legal = inside and (total >= least - 1e-6).all() and (total <= most + 1e-6).all()
            elif isinstance(space, MultiBinary):
                least, most = limits(rule.get("count", [0, 99]))
                legal = least <= value.sum() <= most and (report[name][row] != 1 - value).all()
            elif isinstance(space, MultiDiscrete):
                legal = report[name][row][range(len(value)), value].all()
                legal = legal and not (rule.get("distinct") and len(set(value)) < len(value))
            else:
                legal = report[name][row][value - space.start]
            if not legal:
                return False
        return True

    def legal_actions(self, report):
        """Every way to make the choices that leaves each Box a legal value."""
        return [action for action in every_action(self.space) if self.is_legal(action, report, some_values=True)]

    @cached_property
    def some_reports(self):
        return [self.possible_report(np.random.default_rng(seed)) for seed in range(4)]

    def possible_report(self, rng):
        while True:
            report = self.report(rng)
            if any(self.is_legal(action, report, some_values=True) for action in every_action(self.space)):
                return report


def every_action(space):
    """A Box is always 0."""
    if isinstance(space, OneOf):
        yield from ((arm, value) for arm, part in enumerate(space.spaces) for value in every_action(part))
    elif inner := inner_spaces(space):
        for values in product(*map(every_action, inner.values())):
            yield values if isinstance(space, Tuple) else dict(zip(inner, values, strict=True))
    elif isinstance(space, Box):
        yield np.zeros(space.shape, np.float32)
    elif isinstance(space, Discrete):
        yield from range(space.start, space.start + space.n)
    else:
        yield from map(np.array, product(*map(range, getattr(space, "nvec", [2] * space.shape[0]))))


def random_case(seed, most_actions=150):
    rng = np.random.default_rng(seed)
    while True:
        rules = {}
        case = Case(_random_parts(rng, "action", [], rules, depth=0), rules)
        if rules and _count_actions(case.space) <= most_actions:
            return case


def _count_actions(space):
    if isinstance(space, OneOf):
        return sum(map(_count_actions, space.spaces))
    if inner := inner_spaces(space):
        return np.prod([_count_actions(part) for part in inner.values()], dtype=float)
    return len(list(every_action(space)))


def _random_parts(rng, name, parents, rules, depth):
    """A Dict whose keys are shuffled, so that a parent may come after its child."""
    parts, parents = [], list(parents)
    for key in "abcd"[: rng.integers(1, 3) if depth else rng.integers(2, 5)]:
        own, rule = f"{name}.{key}", {}
        kind = rng.choice(["choice", "choice", "distinct", "count", "sum", "box", "arms"][: 7 - depth // 2])
        if kind == "arms":
            space = OneOf([_random_parts(rng, f"{own}.{arm}", parents, rules, depth + 1) for arm in range(2)])
            own += ".index"
        elif kind == "choice":
            space = Discrete(rng.integers(1, 4), start=rng.integers(2))
        elif kind == "distinct":
            space, rule = MultiDiscrete([rng.integers(3, 5)] * rng.integers(2, 4)), {"distinct": True}
        elif kind == "count":
            space = MultiBinary(int(rng.integers(1, 6)))
            rule = {"count": sorted(rng.integers(space.n + 1, size=2).tolist())}
        else:
            space = Box(0, 1, (3,))
            rule = {"sum": [1.0, [0.5, 1.25]][rng.integers(2)]} if kind == "sum" else {}
        if after := rng.permutation(parents)[: rng.integers(3)].tolist():
            rule["after"] = after
        if rule:
            rules[own] = rule
        if kind in ("choice", "arms"):
            parents.append(own)
        parts.append((key, space))
    return Dict([parts[i] for i in rng.permutation(len(parts))])


EVERYTHING = Case(
    Dict(
        target=Discrete(3),
        unit=Discrete(2, start=1),
        ability=Discrete(2),
        order=OneOf([MultiBinary(3), Tuple([MultiDiscrete([3, 3]), Box(0, 1, (3,))])]),
        power=Box(0, 1, (1,)),
    ),
    {
        "action.ability": {"after": "action.unit"},
        "action.target": {"after": ["action.ability", "action.unit"]},
        "action.order.0": {"count": [1, 2], "after": "action.unit"},
        "action.order.1.0": {"distinct": True},
        "action.order.1.1": {"sum": 1.0, "after": "action.ability"},
        "action.power": {"after": "action.target"},
    },
)


class Strict(gym.Env):
    """Gives one of a few reports at each step, and fails at an illegal action."""

    observation_space = OBSERVATIONS

    def __init__(self, case=EVERYTHING):
        self.case, self.action_space, self.metadata = case, case.space, {"action_rules": case.rules}
        self._reports = case.some_reports

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe()

    def step(self, action):
        assert self.action_space.contains(action) and self.case.is_legal(action, self.report), action
        self.time += 1
        obs, info = self._observe()
        return obs, self.np_random.random(), False, self.time == 5, info

    def _observe(self):
        self.report = self._reports[self.np_random.integers(len(self._reports))]
        return self.np_random.uniform(-1, 1, 3).astype(np.float32), self.case.info(self.report)


def codec_of(space, rules):
    return Codec.of(OBSERVATIONS, space, None, rules)


def policy_of(codec, *, spread=0.4, **settings):
    """With random weights of this `spread`, so that it is far from uniform."""
    torch.manual_seed(0)
    policy = Policy(codec.spec, NetworkSettings(hidden_units=8, num_layers=1, **settings)).requires_grad_(False)
    for weights in policy.parameters():
        weights.normal_(0, spread) if spread else weights.zero_()
    return policy


def distribution_of(policy, codec, info=None):
    """In one state."""
    state = States(codec.spec).of(codec.encode(np.ones(3), info), np.zeros((1, 0), np.float32))
    return policy({name: torch.tensor(column) for name, column in state.items()})[0]
