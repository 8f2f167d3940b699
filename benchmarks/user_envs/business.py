"""Decisions about money: large rewards, integers, nested spaces, masks and bounds."""

import math

import gymnasium
import numpy as np
from gymnasium import spaces

HOLD, BUY, SELL = range(3)
LARGEST_ORDER = 20_000.0


class Trader(gymnasium.Env):
    """Trade one asset for 100 days, given a noisy forecast of tomorrow's change in price."""

    def __init__(self):
        self.action_space = spaces.Dict(order=spaces.Discrete(3), dollars=spaces.Box(0, LARGEST_ORDER, (1,)))
        self.observation_space = spaces.Box(-np.inf, np.inf, (5,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.cash, self.invested = 0, 50_000.0, 0.0
        self.price = self.np_random.uniform(9_000, 11_000)
        self.forecast = self.np_random.normal(0, 20)
        return self._open_market()

    def step(self, action):
        order, dollars = action["order"], float(action["dollars"][0])
        assert self.possible[order] and 0 <= dollars <= self.liquidity
        wealth = self.cash + self.invested

        # An order is filled as far as the account allows, and a large one gets a worse price.
        bought = {HOLD: 0.0, BUY: min(dollars, self.cash), SELL: -min(dollars, self.invested)}[order]
        fee = 2e-7 * bought**2
        self.cash -= bought + fee
        self.invested += bought

        change = self.forecast + self.np_random.normal(0, 10)
        self.invested *= 1 + change / self.price
        self.price += change
        self.forecast = 0.9 * self.forecast + self.np_random.normal(0, 9)
        self.day += 1

        obs, info = self._open_market()
        return obs, self.cash + self.invested - wealth, False, self.day == 100, info

    def _open_market(self):
        self.liquidity = float(self.np_random.integers(5_000, LARGEST_ORDER))
        self.possible = np.array([True, self.cash >= 1, self.invested >= 1], np.int8)
        obs = np.array([self.price, self.forecast, self.cash, self.invested, self.liquidity], np.float32)
        return obs, {
            "action_mask": {"order": self.possible, "dollars": None},
            "action_bounds": {"dollars": (0.0, self.liquidity)},
        }


class ScriptedTrader(Trader):
    def scripted_action(self):
        # Trade with the forecast, and lean towards half invested, which leaves room for either move.
        wanted = 600 * self.forecast + 0.1 * (self.cash - self.invested)
        order = BUY if wanted > 0 else SELL
        dollars = np.array([min(abs(wanted), self.liquidity)], np.float32)
        return {"order": order if self.possible[order] else HOLD, "dollars": dollars}


class Inventory(gymnasium.Env):
    """Order whole units of two products each morning, for a demand that depends on the weekday."""

    DEMAND = np.array([[12, 30], [10, 26], [14, 22], [18, 20], [28, 16], [40, 12], [24, 18]])
    MARGIN, HOLDING_COST, SHELF = 3.0, 1.0, 80

    def __init__(self):
        self.action_space = spaces.Box(0, 60, (2,), np.int64)
        self.observation_space = spaces.Dict(
            stock=spaces.Box(0, self.SHELF, (2,), np.int64), weekday=spaces.Discrete(7)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.day = self.np_random.integers(0, 20, 2), 0
        return {"stock": self.stock, "weekday": 0}, {}

    def step(self, action):
        assert action.dtype == np.int64 and all(0 <= units <= 60 for units in action.tolist())
        stock = np.minimum(self.stock + action, self.SHELF)
        sold = np.minimum(stock, [self.np_random.poisson(mean) for mean in self.DEMAND[self.day % 7]])
        self.stock = stock - sold
        self.day += 1
        profit = self.MARGIN * sum(sold.tolist()) - self.HOLDING_COST * sum(self.stock.tolist())
        return {"stock": self.stock, "weekday": self.day % 7}, profit, False, self.day == 56, {}

    def scripted_action(self):
        # The newsvendor's rule: stock up to the demand's upper quartile, as margin / (margin + holding) = 3/4.
        mean = self.DEMAND[self.day % 7]
        return np.maximum(np.round(mean + 0.674 * np.sqrt(mean)).astype(np.int64) - self.stock, 0)


class Offers(gymnasium.Env):
    """A contextual bandit with nested spaces and offsets: choose a customer's channel, tier and discount."""

    def __init__(self):
        terms = spaces.Dict(discount=spaces.Box(0, 50, ()))
        self.action_space = spaces.Dict(
            channel=spaces.Discrete(4, start=1), offer=spaces.Tuple([spaces.Discrete(3, start=-1), terms])
        )
        self.observation_space = spaces.Dict(
            profile=spaces.Tuple([spaces.Box(18, 80, (1,)), spaces.MultiBinary(2)]),
            segment=spaces.Discrete(3, start=10),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        age, self.segment = self.np_random.uniform(18, 80), int(self.np_random.integers(10, 13))
        self.age, self.devices = np.array([age], np.float32), (self.np_random.random(2) < 0.5).astype(np.int8)
        return self._observe(), {}

    def step(self, action):
        channel, (tier, terms) = action["channel"], action["offer"]
        assert 1 <= channel <= 4 and -1 <= tier <= 1
        assert np.shape(terms["discount"]) == () and 0 <= terms["discount"] <= 50
        best_channel, best_tier, best_discount = self._best()
        fit = int(channel == best_channel) + int(tier == best_tier)
        reward = fit - abs(float(terms["discount"]) - best_discount) / 15 + self.np_random.normal(0, 0.3)
        return self._observe(), reward, True, False, {}

    def scripted_action(self):
        channel, tier, discount = self._best()
        return {"channel": channel, "offer": (tier, {"discount": np.array(discount, np.float32)})}

    def _best(self):
        phone, laptop = self.devices.tolist()
        return 1 + phone + 2 * laptop, 11 - self.segment, 52 - 0.6 * float(self.age[0])

    def _observe(self):
        return {"profile": (self.age, self.devices), "segment": self.segment}


class Scheduler(gymnasium.Env):
    """Three machines each take a job from their own queue, or idle. Masks come from `action_masks()`.

    Overtime earns half as much again for a fixed cost, and is never allowed twice running.
    """

    MACHINES, SLOTS, OVERTIME_COST = 3, 4, 3.0

    def __init__(self):
        self.action_space = spaces.Tuple(
            [spaces.MultiDiscrete([self.SLOTS + 1] * self.MACHINES), spaces.MultiBinary(self.MACHINES)]
        )
        self.observation_space = spaces.Box(0, 10, (self.MACHINES, self.SLOTS + 1))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        # A row holds the jobs' values, 0 for an empty slot, and then whether the machine is tired.
        self.board = np.zeros(self.observation_space.shape, np.float32)
        self.queues, self.tired = self.board[:, :-1], self.board[:, -1]
        self.shift = 0
        self._turn_over(share=1)
        return self.board, {}  # The same buffer every time, as some users do.

    def step(self, action):
        earned = 0.0
        for machine, (slot, overtime) in enumerate(zip(action[0].tolist(), action[1].tolist(), strict=True)):
            assert not (overtime and self.tired[machine])
            self.tired[machine] = overtime
            earned -= self.OVERTIME_COST * overtime
            if slot != self.SLOTS:
                assert self.queues[machine, slot] > 0
                earned += float(self.queues[machine, slot]) * (1 + 0.5 * overtime)
                self.queues[machine, slot] = 0
        self._turn_over(share=0.7)
        self.shift += 1
        return self.board, earned, False, self.shift == 50, {}

    def action_masks(self):
        """Flat, as for SB3's MaskablePPO: every machine's slots and idling, then (off, on) for each overtime."""
        jobs, overtime = self.board > 0, np.ones((self.MACHINES, 2), bool)
        jobs[:, -1], overtime[:, 1] = True, self.tired == 0
        return np.concatenate([jobs, overtime], axis=None)

    def sampling_mask(self):
        """The same mask in the form that `action_space.sample` takes."""
        jobs = self.action_masks()[: self.board.size].reshape(self.board.shape)
        return tuple(jobs.astype(np.int8)), np.where(self.tired, 0, 2).astype(np.int8)

    def scripted_action(self):
        best = self.queues.max(1)
        # Overtime breaks even at 6, and also rules out the next shift's.
        overtime = (best > 7) & (self.tired == 0)
        return np.where(best > 0, self.queues.argmax(1), self.SLOTS), overtime.astype(np.int8)

    def _turn_over(self, share):
        """Replace a share of the slots, a third of them by nothing."""
        luck, value = self.np_random.random((2, *self.queues.shape))
        np.copyto(self.queues, np.maximum(15 * value - 5, 0), where=luck < share)


class Battery(gymnasium.Env):
    """Pay to charge at night, and sell twelve hours later. The charge bounds the power."""

    CAPACITY, POWER, EFFICIENCY = 20.0, 5.0, 0.9

    def __init__(self):
        self.action_space = spaces.Box(-self.POWER, self.POWER, (1,), np.float64)
        self.observation_space = spaces.Box(-1, 48, (5,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour, self.charge, self.tariff = 0, 0.0, self.np_random.uniform(0.8, 1.2)
        return self._observe()

    def step(self, action):
        power = float(action[0])
        assert self.low - 1e-5 <= power <= self.high + 1e-5
        self.charge = min(max(self.charge + power, 0), self.CAPACITY)
        income = -power * self.price * (self.EFFICIENCY if power < 0 else 1)
        self.hour += 1
        obs, info = self._observe()
        return obs, income, self.hour == 48, False, info

    def scripted_action(self):
        # It fills or empties in four hours: the cheapest four, and the dearest.
        hour = self.hour % 24
        return np.array([self.high if 2 <= hour <= 5 else self.low if 14 <= hour <= 17 else 0.0])

    def _observe(self):
        phase = 2 * math.pi * (self.hour - 3.5) / 24
        self.price = self.tariff * (0.2 - 0.1 * math.cos(phase)) + self.np_random.normal(0, 0.003)
        self.low, self.high = -min(self.POWER, self.charge), min(self.POWER, self.CAPACITY - self.charge)
        obs = np.array([self.charge, self.price, math.sin(phase), math.cos(phase), self.hour])
        return obs, {"action_bounds": (np.array([self.low]), np.array([self.high]))}
