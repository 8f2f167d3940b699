"""Tasks on which the best return is 1, and guessing earns 0.6 at most. Each checks every action that it is sent."""

import gymnasium
import numpy as np
from gymnasium import spaces

from gearstick.core import ActionSpec, BehaviorSpec, ObservationSpec, Report, Steps, Stream, Tick


class Task(gymnasium.Env):
    """One step, after seeing a cue of -1 or 1."""

    observation_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.age = 2 * int(self.np_random.integers(2)) - 1, 0
        return self.observe(), self.info()

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = float(self.pay(action))
        self.age += 1
        return self.observe(), reward, *self.ending(), self.info()

    def observe(self):
        return np.float32([self.cue])

    def info(self):
        return {}

    def ending(self):
        return True, False


class AwkwardUnits(Task):
    """A price near 10,000 decides a move of a few thousandths, and a dose that has no bounds."""

    observation_space = spaces.Box(0, 2e4, (1,))
    action_space = spaces.Box(np.float32([-0.01, -np.inf]), np.float32([0.01, np.inf]))

    def observe(self):
        return np.float32([1e4 + 50 * self.cue])

    def pay(self, action):
        return 1 - abs(action[0] - 0.006 * self.cue) / 0.02 - min(abs(action[1] - 4) / 8, 1)


class Pick(Task):
    action_space = spaces.Discrete(5, start=-2)

    def pay(self, action):
        return action == 2 * self.cue


class Switches(Task):
    """65,536 combinations."""

    action_space = spaces.MultiBinary(16)

    def pay(self, action):
        return np.mean(action == (np.arange(16) + (self.cue > 0)) % 2)


class Combination(Task):
    """The best action is (1, 3, 37), and either choice alone is worth nothing."""

    action_space = spaces.Tuple([spaces.Discrete(4), spaces.Discrete(4), spaces.Box(0, 50, (1,))])

    def pay(self, action):
        return (action[:2] == (1, 3)) - abs(action[2][0] - 37) / 50


class Parity(Task):
    """The cue says whether two choices should agree. Against a random partner, no choice is better than another."""

    action_space = spaces.MultiDiscrete([2, 2])

    def pay(self, action):
        return (action[0] == action[1]) == (self.cue > 0)


class Arms(Task):
    """The cue names the arm. The two arms need opposite parameters, and the third has a choice of its own."""

    action_space = spaces.OneOf([spaces.Box(0, 10, (1,)), spaces.Box(-1, 1, (2,)), spaces.Discrete(2)])

    def pay(self, action):
        arm, values = action
        if arm == 2:
            return 0.1 * values
        error = abs(values[0] - 8) / 10 if arm == 0 else np.abs(values + 0.5).mean() / 2
        return (arm == (self.cue > 0)) - error


class Answer(Task):
    """Repeat the cue: with a value, and if `hybrid` also with a choice."""

    def __init__(self, hybrid=True):
        value = spaces.Box(2, 5, (1,))
        self.action_space = spaces.Dict({"value": value} | ({"choice": spaces.Discrete(3)} if hybrid else {}))

    def pay(self, action):
        right_choice = action.get("choice", 1 + self.cue) == 1 + self.cue
        return right_choice - abs(action["value"][0] - 3.5 - self.cue) / 2


class Masked(Answer):
    """Choice 1 would pay most, but is never legal; of the others, only the mask says which one is."""

    def reset(self, *, seed=None, options=None):
        obs, _ = super().reset(seed=seed)
        self.mask = np.int8([1, 0, 1]) if self.np_random.random() < 0.7 else np.eye(3, dtype=np.int8)[1 + self.cue]
        return obs, {"action_mask": {"choice": self.mask}}

    def pay(self, action):
        assert self.mask[action["choice"]]
        return super().pay(action)


class Bounded(Answer):
    """The legal range moves, so the best value lies at another place in it each time."""

    def info(self):
        self.low = 3.5 + self.cue - self.np_random.uniform(0, 0.5)
        self.high = self.low + 0.5
        return {"action_bounds": {"value": (self.low, self.high)}}

    def pay(self, action):
        assert self.low - 1e-5 <= action["value"][0] <= self.high + 1e-5
        return super().pay(action) - 2 * abs(action["value"][0] - 3.5 - self.cue)


class Picture(Answer):
    """The cue is which half of an image is lit."""

    def __init__(self, hybrid=True, side=6):
        super().__init__(hybrid)
        self.observation_space = spaces.Box(0, 255, (side, side, 3), np.uint8)

    def observe(self):
        image = self.np_random.integers(0, 50, self.observation_space.shape, np.uint8)
        image[: len(image) // 2] += 200
        return image[:: self.cue]


class Recall(Answer):
    """The cue is shown once, and asked for six steps later."""

    observation_space = spaces.Box(-1, 1, (2,))

    def observe(self):
        return np.float32([self.cue * (self.age == 0), self.age == 6])

    def pay(self, action):
        return super().pay(action) * (self.age == 6)

    def ending(self):
        return self.age == 7, False


class TimeLimit(Answer):
    """Start in A (-1) or B (1). A leads to B and pays 0, B stays and pays 1, and time is up after one step."""

    def pay(self, action):
        in_b, self.cue = self.cue > 0, 1
        return in_b

    def ending(self):
        return False, True


class Everything(Answer):
    """Long episodes with observations that need normalising, a mask and bounds."""

    observation_space = spaces.Box(0, 2e4, (2,))

    def observe(self):
        return self.np_random.normal([1e4, 5], [100, 0.1]).astype(np.float32)

    def info(self):
        low = self.np_random.uniform(2, 4)
        info = {"action_bounds": {"value": (low, low + 1)}}
        if "choice" in self.action_space.spaces:
            info["action_mask"] = {"choice": np.int8(np.arange(3) != self.np_random.integers(3))}
        return info

    def ending(self):
        return False, self.age == 20


class Crowd:
    """Agents with ever new ids, which decide on ticks of their own. Some vanish without an ending.

    An agent sees the cue at its first decision, and is paid for that answer only after its second.
    """

    def __init__(self, hybrid, agents=16):
        self.behaviors = {"crowd": BehaviorSpec((ObservationSpec((2,)),), ActionSpec(1, (2,) * hybrid))}
        self.rng = np.random.default_rng(0)
        self.ids, self.age, self.earned = np.arange(agents), np.zeros(agents, int), np.zeros(agents, np.float32)
        self.cue = self.rng.choice([-1, 1], agents)

    def receive(self):
        luck = self.rng.random(len(self.ids))
        self.reporting = self.rng.permutation(np.flatnonzero(luck < 0.6))
        ending = self.reporting[self.age[self.reporting] == 2]
        ended = self._steps(ending, self.earned[ending], np.ones(len(ending), bool))
        replaced = np.union1d(ending, np.flatnonzero(luck > 0.98))
        self.ids[replaced] = self.ids.max() + 1 + np.arange(len(replaced))
        self.age[replaced], self.earned[replaced], self.cue[replaced] = 0, 0, self.rng.choice([-1, 1], len(replaced))
        deciding = self._steps(self.reporting, np.zeros(len(self.reporting), np.float32))
        return Tick({Stream("crowd"): Report(ended, deciding)})

    def send(self, actions):
        if action := actions.get(Stream("crowd")):
            slots = self.reporting
            right_choice = (action.discrete == (self.cue[slots, None] > 0)).all(1)
            pay = right_choice - abs(action.continuous[:, 0] - 0.6 * self.cue[slots])
            self.earned[slots] += pay * (self.age[slots] == 0)
            self.age[slots] += 1

    def _steps(self, slots, reward, terminated=None):
        obs = np.stack([self.cue[slots] * (self.age[slots] == 0), self.earned[slots]], 1).astype(np.float32)
        return Steps(self.ids[slots], (obs,), reward, terminated) if len(slots) else None
