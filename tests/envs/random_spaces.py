"""Random nested spaces, and an environment that holds every action to its space, mask and bounds."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf, Tuple
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

from gearstick.core import ActionTuple
from gearstick.envs.adapter import STREAM

FLOAT_RANGES = [(-1, 1), (0, 50), (0.1, 0.7), (3, 3), (-1e10, 1e10), (-np.inf, np.inf), (5, np.inf), (-np.inf, -2)]
INTEGER_RANGES = {
    np.int8: [(-128, 127), (2, 2)],
    np.uint8: [(0, 255), (3, 4)],
    np.int32: [(-5, 5), (0, np.inf)],
    np.int64: [(0, 1000), (-np.inf, np.inf), (-(2**62), 2**62), (2**24 + 1, 2**24 + 3)],
    np.bool_: [(0, 1)],
}
RANGES = {np.float16: FLOAT_RANGES[:4], np.float32: FLOAT_RANGES, np.float64: FLOAT_RANGES, **INTEGER_RANGES}

shapes = st.sampled_from([(1,), (2,), (3,), (2, 2), (2, 1, 3)])
seeds = st.integers(0, 2**16)


def examples(count):
    return settings(
        max_examples=count,
        phases=[Phase.generate, Phase.shrink],
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


@st.composite
def boxes(draw, finite=False):
    dtype = draw(st.sampled_from([np.float32, *RANGES]))
    ranges = [ends for ends in RANGES[dtype] if not finite or np.abs(ends).max() < 1e6]
    return Box(*draw(st.sampled_from(ranges)), draw(st.just(()) | shapes), dtype)


@st.composite
def multi_discretes(draw):
    rng, shape = np.random.default_rng(draw(seeds)), draw(shapes)
    dtype = draw(st.sampled_from([np.int64, np.int8]))
    return MultiDiscrete(rng.integers(1, 4, shape), dtype, start=rng.integers(-2, 3, shape))


discretes = st.builds(Discrete, st.integers(1, 5), start=st.integers(-3, 3))
discrete_leaves = discretes | multi_discretes() | st.builds(MultiBinary, st.integers(1, 3) | shapes)


def nestings(leaves, most=5):
    def nest(parts):
        several = st.lists(parts, min_size=1, max_size=3)
        keys = st.permutations(["z", "a.b", "a", 7])
        dicts = st.builds(lambda names, spaces: Dict(list(zip(names, spaces, strict=False))), keys, several)
        return dicts | several.map(Tuple) | several.map(OneOf)

    return st.recursive(leaves, nest, max_leaves=most)


spaces = nestings(boxes() | discrete_leaves)


def parts(space):
    if isinstance(space, Dict):
        return space.spaces
    return dict(enumerate(space.spaces)) if isinstance(space, Tuple | OneOf) else {}


def same(a, b, rtol=1e-6):
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key], rtol) for key in a)
    if isinstance(a, tuple):
        return len(a) == len(b) and all(same(*pair, rtol) for pair in zip(a, b, strict=True))
    return np.shape(a) == np.shape(b) and np.allclose(np.asarray(a, float), np.asarray(b, float), rtol, atol=0)


class Rules:
    """A random mask and random bounds for a space, worked out with none of gearstick's code."""

    def __init__(self, space, rng):
        self.space, self.legal = space, []
        self.parts = {key: Rules(part, rng) for key, part in parts(space).items()}
        if isinstance(space, Box):
            low, high = space.low.astype(float), space.high.astype(float)
            ends = np.clip(rng.uniform(-3, 40, (2, *space.shape)), low, high)
            self.low, self.high = ends.min(0), ends.max(0)
            if space.dtype.kind != "f":
                self.low, self.high = np.floor(self.low) - 0.5, np.ceil(self.high) + 0.5
        elif isinstance(space, OneOf | Discrete):
            self.legal = [_some_of(len(space) if self.parts else space.n, rng)]
        elif isinstance(space, MultiDiscrete):
            self.legal = [_some_of(size, rng) for size in space.nvec.flat]
        elif isinstance(space, MultiBinary):
            self.legal = [_some_of(2, rng) for _ in np.ndindex(space.shape)]

    def flat_mask(self):
        return np.concatenate([np.empty(0, np.int8), *self.legal, *(part.flat_mask() for part in self.parts.values())])

    def nested_mask(self):
        """As `space.sample` takes it, but flat for a OneOf, whose arms that form cannot mask."""
        space = self.space
        if isinstance(space, Dict | Tuple):
            return self._gather(Rules.nested_mask)
        if isinstance(space, MultiBinary):
            return np.array([2 if bit.all() else bit.argmax() for bit in self.legal], np.int8).reshape(space.shape)
        if isinstance(space, MultiDiscrete):
            return _nest(iter(self.legal), space.shape)
        return None if isinstance(space, Box) else self.flat_mask()

    def bounds(self):
        if self.parts:
            return self._gather(Rules.bounds)
        return (self.low, self.high) if isinstance(self.space, Box) else None

    def _gather(self, get):
        values = {key: get(part) for key, part in self.parts.items()}
        return values if isinstance(self.space, Dict) else tuple(values.values())

    def allow(self, action):
        space = self.space
        if isinstance(space, OneOf):
            return self.legal[0][action[0]] and self.parts[action[0]].allow(action[1])
        if isinstance(space, Box):
            # A range may be too narrow to hold any value of the dtype, and then the nearest one must do.
            value, (low, high) = action.astype(float), np.array([self.low, self.high])
            nearest = space.dtype.kind == "f" and (action == low.astype(space.dtype))
            return np.all((low <= value) & (value <= high) | nearest & (high - low < 0.04))
        if self.parts:
            return all(part.allow(action[key]) for key, part in self.parts.items())
        indices = np.ravel(action - getattr(space, "start", 0))
        return all(legal[index] for legal, index in zip(self.legal, indices, strict=True))


def _some_of(size, rng):
    legal = rng.integers(2, size=size, dtype=np.int8)
    legal[rng.integers(size)] = 1
    return legal


def _nest(items, shape):
    return tuple(_nest(items, shape[1:]) for _ in range(shape[0])) if shape else next(items)


class Strict(gym.Env):
    """Episodes of random length under new `Rules` on every step. `place` is where the mask goes."""

    def __init__(self, action_space, observed=None, *, place="info", flat=False):
        self.action_space, self.place, self.flat = action_space, place, flat
        self.observation_space = self.observed = Box(0, 1, (2,)) if observed is None else observed
        width = len(Rules(action_space, np.random.default_rng(0)).flat_mask())
        self.place, self.received = place if width else "info", []
        if self.place == "obs":
            self.observation_space = Dict(state=self.observed, action_mask=MultiBinary(width))
        elif self.place == "method":
            self.action_masks = self._mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observed.seed(seed)
        return self._observe()

    def step(self, action):
        assert self.action_space.contains(action), action
        assert self.rules.allow(action), action
        self.received.append(action)
        obs, info = self._observe()
        return obs, 1.0, self.np_random.random() < 0.2, self.np_random.random() < 0.2, info

    def _mask(self):
        return self.rules.flat_mask() if self.flat else self.rules.nested_mask()

    def _observe(self):
        self.rules = Rules(self.action_space, self.np_random)
        obs, info = self.observed.sample(), {"action_bounds": self.rules.bounds()}
        if self.place == "obs":
            return {"state": obs, "action_mask": self.rules.flat_mask()}, info
        return obs, info | ({"action_mask": self._mask()} if self.place == "info" else {})


def random_actions(steps, layout, rng):
    """Legal choices, and values on or between the bounds that the policy would be given."""
    count, sizes = len(steps), np.array(layout.spec.discrete_branches, int)
    scores = rng.random((count, layout.choice_count)) + (0 if steps.mask is None else steps.mask)
    discrete = [branch.argmax(1) for branch in np.split(scores, sizes.cumsum(), axis=1)[:-1]]
    widest = np.array([(part.low, part.high) for part in layout.dimensions]).reshape(-1, 2).T
    low, high = widest if steps.low is None else (steps.low, steps.high)
    values = rng.normal(size=(count, len(layout.dimensions))) * rng.choice([1, 30, 1e20])
    return ActionTuple(values.clip(low, high), np.array(discrete).reshape(len(sizes), count).T)


def play(opened, ticks, seed=0):
    """Act at random through an adapter, and return a copy of each report."""
    rng, reports = np.random.default_rng(seed), []
    (spec,) = opened.behaviors.values()
    for _ in range(ticks):
        report = opened.receive().reports[STREAM]
        reports.append(type(report)(*(steps and steps.select(np.arange(len(steps))) for steps in report)))
        opened.send({STREAM: random_actions(report.deciding, spec.layout, rng)} if report.deciding else {})
    return reports
