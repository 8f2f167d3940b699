"""From a CSV of daily prices to a report on days that training never saw. docs/trading.md goes through it.

Run with `python examples/trading.py [PRICES.csv]`. With no file, it makes prices up.
"""

import argparse
import csv
import math
import sys
from datetime import date, datetime, timedelta
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

ORDERS = ["hold", "buy", "sell"]
HOLD, BUY, SELL = range(3)
WEALTH, LARGEST_ORDER, FEE = 20_000.0, 20_000.0, 0.0005
EPISODE_DAYS, LONGEST_VIEW = 50, 30
# Split by time. Shuffled days would let training see what came just before and after each held-out one.
PARTS = {"train": (0.0, 0.5), "validation": (0.5, 0.75), "test": (0.75, 1.0)}
FEWEST_DAYS = 500


def made_up_prices(days=2000):
    """There is one thing to learn: a part of each day's change carries on into the next. The rest is noise."""
    changes = np.random.default_rng(0).normal(0, 0.01, days)
    for day in range(1, days):
        changes[day] += 0.25 * changes[day - 1]
    return (100 * np.exp(changes.cumsum())).round(2)


def read_prices(path, column):
    """Oldest first, in whichever order the file has them."""
    prices = {}
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        for row in (rows := csv.DictReader(file)):
            try:
                day, price = datetime.fromisoformat(row["Date"]).date(), float(row[column])
            except (KeyError, TypeError, ValueError):
                day, price = None, math.nan
            if not 0 < price < math.inf or day in prices or None in row:
                raise ValueError(
                    f"{path}, line {rows.line_num}: expected a new Date such as 2024-01-31, and a {column} such as "
                    f"1234.5, with commas between the columns. It has {row}."
                )
            prices[day] = price
    if len(prices) < FEWEST_DAYS:
        raise ValueError(f"{path} has {len(prices)} prices. To be split in three, it needs {FEWEST_DAYS} or more.")
    return np.array([prices[day] for day in sorted(prices)])


class Trader(gymnasium.Env):
    """Buy, sell or hold, and how much, having seen the last `view` daily changes in price.

    The reward is the dollars gained beyond an account that never trades, so a rising market earns nothing by itself.
    """

    def __init__(self, prices=None, column="Close", part="train", view=2):
        history = made_up_prices() if prices is None else read_prices(prices, column)
        start, end = (int(share * len(history)) for share in PARTS[part])
        self.changes = np.diff(history[start:end]) / history[start : end - 1]
        self.view = view
        self.action_space = spaces.Dict(order=spaces.Discrete(3), dollars=spaces.Box(0, LARGEST_ORDER, (1,)))
        # Changes and plain dollars. Nothing needs scaling, so no statistic of later days can leak in.
        self.observation_space = spaces.Box(-np.inf, np.inf, (view + 1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = self.np_random.integers(max(self.view, LONGEST_VIEW), len(self.changes) - EPISODE_DAYS)
        self.last_day = self.day + EPISODE_DAYS
        self.cash = self.invested = self.untouched = WEALTH / 2
        return self._observe()

    def step(self, action):
        # An order is filled as far as the account allows.
        dollars = float(action["dollars"][0])
        bought = {HOLD: 0.0, BUY: min(dollars, self.cash / (1 + FEE)), SELL: -min(dollars, self.invested)}
        bought = bought[action["order"]]
        fee = FEE * abs(bought)
        self.cash -= bought + fee
        self.invested += bought

        change = self.changes[self.day]  # which the agent has not seen
        reward = (self.invested - self.untouched) * change - fee
        self.invested *= 1 + change
        self.untouched *= 1 + change
        self.day += 1

        obs, info = self._observe()
        info["metrics"] = {"fees_per_day": fee, "share_invested": self.invested / (self.cash + self.invested)}
        return obs, reward, False, self.day == self.last_day, info

    def _observe(self):
        obs = np.append(self.changes[self.day - self.view : self.day], self.invested).astype(np.float32)
        possible = np.array([True, self.cash >= 1, self.invested >= 1], np.int8)
        return obs, {"action_mask": {"order": possible, "dollars": None}}


def write_made_up_prices(path):
    rows = (f"{date(2020, 1, 1) + timedelta(day)},{price}\n" for day, price in enumerate(made_up_prices()))
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.write_text("Date,Close\n" + "".join(rows))
    return path


def study(args):
    import gearstick as gs

    prices = args.prices or write_made_up_prices(args.out / "made-up-prices.csv")
    read_prices(prices, args.column)  # so that a mistake in the file shows at once
    data = {"prices": str(prices.resolve()), "column": args.column}
    folders = {view: args.out / f"sees-{view}-days" for view in (2, LONGEST_VIEW)}
    for view, folder in folders.items():
        for seed in range(args.seeds):
            agent = gs.train(
                Trader,
                env_kwargs=data | {"view": view},
                eval_env_kwargs={"part": "validation"},
                eval_every=max(args.steps // 20, 1),
                steps=args.steps,
                seed=seed,
                settings={"reward_signals": {"extrinsic": {"gamma": 0.5}}},  # An order matters for a day or two.
                out=folder / f"seed-{seed}",
                force=args.force,
            )
            if agent.interrupted:
                return

    page = args.out / "report.html"
    runs = {view: [folder / f"seed-{seed}" for seed in range(args.seeds)] for view, folder in folders.items()}
    title = f"Trading on {prices.name}"
    for warning in gs.report(runs[2] + runs[LONGEST_VIEW], page, title=title, choices={"action.order": ORDERS}):
        print("Warning:", warning)

    # The validation days chose best/, so they flatter it. The test days have chosen nothing.
    print(f"Dollars gained in {EPISODE_DAYS} test days by each seed's best/, beyond never trading:")
    for view, seeds in runs.items():
        test = data | {"view": view, "part": "test"}
        gains = [gs.load(run / "best").evaluate(Trader, env_kwargs=test, episodes=50).mean_return for run in seeds]
        print(f"  seeing {view} days:", ", ".join(f"{gain:,.0f}" for gain in gains))
    print("The report is", page)


if __name__ == "__main__":
    from gearstick import GearstickError

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prices", nargs="?", type=Path, help="a CSV with a Date column; default: made-up prices")
    parser.add_argument("--column", default="Close", help="the one that holds the prices; default: Close")
    parser.add_argument("--steps", type=int, default=60_000, help="for each run; default: 60000")
    parser.add_argument("--seeds", type=int, default=3, help="how many; default: 3")
    parser.add_argument("--out", type=Path, default=Path("runs/trading"), help="default: runs/trading")
    parser.add_argument("--force", action="store_true", help="replace the runs that are there")
    try:
        study(parser.parse_args())
    except (OSError, ValueError, GearstickError) as error:
        sys.exit(f"error: {error}")
