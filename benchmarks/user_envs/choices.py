"""Masked choices among dozens, where the observation says how good each one is. Each lays that out in its own way."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Auction(gymnasium.Env):
    """Buy one of the lots that the day's budget allows. The vector holds all the values, all the prices, the budget."""

    LOTS = 40

    def __init__(self):
        self.action_space = spaces.Discrete(self.LOTS)
        self.observation_space = spaces.Box(0, 1000, (2 * self.LOTS + 1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return self._observe()

    def step(self, action):
        assert self.affordable[action]
        profit = float(self.values[action] - self.prices[action])
        self.day += 1
        obs, info = self._observe()
        return obs, profit, self.day == 20, False, info

    def scripted_action(self):
        return int(np.where(self.affordable, self.values - self.prices, -np.inf).argmax())

    def _observe(self):
        self.values, self.prices = self.np_random.uniform(100, 1000, (2, self.LOTS))
        budget = max(self.np_random.uniform(400, 900), self.prices.min())
        self.affordable = self.prices <= budget
        obs = np.concatenate([self.values, self.prices, [budget]], dtype=np.float32)
        return obs, {"action_mask": self.affordable.astype(np.int8)}


class Dispatch(gymnasium.Env):
    """Send the free taxi that reaches a caller soonest. A row holds a taxi's offset from the caller, and its speed."""

    TAXIS = 30

    def __init__(self):
        self.action_space = spaces.Discrete(self.TAXIS)
        self.observation_space = spaces.Box(-60, 60, (self.TAXIS, 3))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.places = self.np_random.uniform(0, 10, (self.TAXIS, 2))
        self.speeds = self.np_random.uniform(20, 60, self.TAXIS)
        self.busy_for, self.calls = np.zeros(self.TAXIS, int), 0
        return self._observe(), {}

    def step(self, action):
        assert not self.busy_for[action]
        minutes = float(self._minutes()[action])
        self.places[action] = self.np_random.uniform(0, 10, 2)
        self.busy_for = np.maximum(self.busy_for - 1, 0)
        self.busy_for[action] = 10
        self.calls += 1
        return self._observe(), -minutes, False, self.calls == 30, {}

    def action_masks(self):
        return self.busy_for == 0

    def sampling_mask(self):
        return self.action_masks().astype(np.int8)

    def scripted_action(self):
        return int(np.where(self.action_masks(), self._minutes(), np.inf).argmin())

    def _minutes(self):
        return 60 * np.hypot(*(self.places - self.caller).T) / self.speeds

    def _observe(self):
        self.caller = self.np_random.uniform(0, 10, 2)
        return np.column_stack([self.places - self.caller, self.speeds]).astype(np.float32)


class Packing(gymnasium.Env):
    """Load parcels into a van until none fits. Choice 0 drives off early, and choice i loads parcel i - 1."""

    PARCELS, ROOM = 24, 100.0

    def __init__(self):
        self.action_space = spaces.Discrete(self.PARCELS + 1)
        self.observation_space = spaces.Dict(
            fee=spaces.Box(0, 50, (self.PARCELS,)),
            weight=spaces.Box(0, 40, (self.PARCELS,)),
            room=spaces.Box(0, self.ROOM, (1,)),
            action_mask=spaces.MultiBinary(self.PARCELS + 1),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.fee = self.np_random.uniform(1, 50, self.PARCELS).astype(np.float32)
        self.weight = self.np_random.uniform(5, 40, self.PARCELS).astype(np.float32)
        self.room, self.waiting = self.ROOM, np.ones(self.PARCELS, bool)
        return self._observe(), {}

    def step(self, action):
        if action == 0:
            return self._observe(), 0.0, True, False, {}
        parcel = action - 1
        assert self._fits()[parcel]
        self.room -= float(self.weight[parcel])
        self.waiting[parcel] = False
        return self._observe(), float(self.fee[parcel]), not self._fits().any(), False, {}

    def scripted_action(self):
        # The best fee for each kilogram comes within a few percent of the best load.
        return 1 + int(np.where(self._fits(), self.fee / self.weight, 0).argmax())

    def _fits(self):
        return self.waiting & (self.weight <= self.room)

    def _observe(self):
        mask = np.concatenate([[1], self._fits()], dtype=np.int8)
        room = np.array([self.room], np.float32)
        return {"fee": self.fee * self.waiting, "weight": self.weight, "room": room, "action_mask": mask}


class Shop(gymnasium.Env):
    """Show a visitor the product in stock that suits them best. The vector holds their taste, then each product."""

    PRODUCTS = 36

    def __init__(self):
        self.action_space = spaces.Discrete(self.PRODUCTS)
        self.observation_space = spaces.Box(0, 1, (2 + 2 * self.PRODUCTS,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.visits = 0
        return self._observe()

    def step(self, action):
        assert self.in_stock[action]
        liking = float(self._liking()[action])
        self.visits += 1
        obs, info = self._observe()
        return obs, liking, False, self.visits == 10, info

    def scripted_action(self):
        return int(np.where(self.in_stock, self._liking(), -np.inf).argmax())

    def _liking(self):
        return 1 - np.hypot(*(self.styles - self.taste).T)

    def _observe(self):
        self.taste, self.styles = self.np_random.random(2), self.np_random.random((self.PRODUCTS, 2))
        self.in_stock = self.np_random.permutation(self.PRODUCTS) < self.PRODUCTS // 2
        obs = np.concatenate([self.taste, self.styles], axis=None, dtype=np.float32)
        return obs, {"action_mask": self.in_stock.astype(np.int8)}
