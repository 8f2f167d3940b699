"""`estimate`: what a policy would have earned on a log."""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from gearstick.api.arguments import count
from gearstick.bandits import estimators
from gearstick.bandits.arguments import Names, read_roles
from gearstick.bandits.bandit import Bandit, fitted_rows
from gearstick.bandits.estimators import Interval
from gearstick.bandits.offline import LogModel, fixed_by_context
from gearstick.bandits.proposals import proposals
from gearstick.bandits.response import draw_response
from gearstick.bandits.rounds import Arrays, rows_of
from gearstick.bandits.settings import BanditSettings, IGWSettings
from gearstick.bandits.support import RAREST
from gearstick.core import ConfigError
from gearstick.core.files import as_path
from gearstick.core.signatures import check_replaceable

if TYPE_CHECKING:
    from gearstick.bandits.logs.reading import Log

logger = logging.getLogger(__name__)

_FOLDS, _FOLDS_TO_REFIT = 2, 5
_FEWEST_ROWS = 100
_UNMENDED = 0.25  # the share of the windows' blur that the model is allowed to get wrong


@dataclass(frozen=True)
class Estimate:
    """Mean rewards. `dr` is the one to trust, unless there are `warnings`."""

    ips: Interval
    snips: Interval
    dr: Interval
    logged: Interval  # what the log's own actions earned
    effective_rows: float
    rows: int
    estimated_densities: bool
    refitted_rows: int  # those that the policy was fitted to, and that were scored by a fit that had not seen them
    windows: dict[str, float]  # how near a logged value must lie to the policy's, to count
    warnings: list[str]

    def __getitem__(self, key: str) -> Any:
        return self.to_json()[key]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        labels = {"dr": "doubly robust", "snips": "SNIPS", "ips": "IPS", "logged": "the log itself"}
        lines = [f"{'':16}{'mean reward':>12}   95% interval"]
        for key, label in labels.items():
            each = getattr(self, key)
            lines.append(f"{label:16}{each.value:12.5g}   {each.low:.5g} to {each.high:.5g}")
        lines.append(f"Effective rows: {self.effective_rows:,.0f} of {self.rows:,}.")
        lines += [
            f"A row counts if its {name} is within {reach:.3g} of the policy's." for name, reach in self.windows.items()
        ]
        if self.refitted_rows:
            lines.append(
                f"It was fitted to {self.refitted_rows:,} of these rows, so each was scored by a fit without it."
            )
        if self.estimated_densities:
            lines.append(
                "The densities are estimated. That holds only if the context has all that the action depended on."
            )
        return "\n".join(lines)


def estimate(
    policy: Bandit | str | PathLike[str] | Callable[[dict[str, Any]], Any],
    log: Any,
    *,
    action: Names = None,
    reward: str | None = None,
    density: str | None = None,
    context: Names = None,
    ignore: Names = None,
    categories: Names = None,
    decimal: str | None = None,
    encoding: str | None = None,
    seed: int = 0,
    plot: str | PathLike[str] | None = None,
) -> Estimate:
    """What the policy's best actions would have earned in the contexts of `log`.

    Args:
        policy: A bandit, its folder, or a function from a row's context, as a dict, to an action.
        log: As for `fit`, and so are the arguments about its columns. A fitted bandit knows those.
        plot: A PNG file for the response to the action that this log shows.
    """
    from gearstick.bandits.logs.reading import read_log

    seed, picture = count("seed", seed, least=0), None if plot is None else as_path("`plot=`", plot)
    if picture:
        check_replaceable(picture, ".png")
    if not (isinstance(policy, Bandit) or callable(policy)):
        policy = Bandit.load(policy)
    bandit = policy if isinstance(policy, Bandit) else None
    like = bandit.columns if bandit else None
    if like and (context or ignore or categories):
        raise ConfigError("A fitted bandit knows its context. Leave out `context=`, `ignore=` and `categories=`.")
    settings = bandit.settings if bandit and like else IGWSettings()
    roles = read_roles(action, reward, density, context, ignore, categories, decimal, encoding, settings.missing_reward)
    if like:
        actions = roles.action or [each.name for each in like.action]
        choices = [each.name for each in like.action if each.labels and each.name in actions]
        reward = roles.reward or like.reward
        roles = replace(roles, action=actions, reward=reward, categories=[*roles.categories, *choices])
    rows = read_log(log, roles, like)
    seen = _among(fitted_rows(bandit), rows.fingerprints()) if bandit and like else np.zeros(len(rows), bool)
    result, model = _estimate(rows, proposals(policy, rows), seen, settings, seed, drawing=picture is not None)
    for warning in result.warnings:
        logger.warning("%s", warning)
    if picture:
        model.learn(np.arange(len(rows)))
        draw_response(model, rows.columns, picture)
    return result


def _among(fitted: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Which of a log's `rows` are among the `fitted` ones. Both are fingerprints."""
    matches, ratio = np.isin(rows, fitted), len(rows) / len(fitted)
    # A new row matches an old one about as often as the old ones match each other.
    repeated = len(fitted) - np.count_nonzero(np.unique(fitted, return_counts=True)[1] == 1)
    by_chance = ratio * (repeated + 2)
    if matches.sum() > by_chance + 4 * np.sqrt(by_chance * (1 + 2 * ratio)):
        return matches
    # If nearly all rows repeat, only the whole log is known again: in any order, and perhaps with more at its end.
    is_same = np.array_equal(np.sort(rows[: len(fitted)]), np.sort(fitted))
    return is_same & (np.arange(len(rows)) < len(fitted))


def _estimate(
    log: "Log", proposed: dict[str, np.ndarray], seen: np.ndarray, settings: BanditSettings, seed: int, *, drawing: bool
) -> tuple[Estimate, LogModel]:
    model = LogModel(log, settings, seed, support=log.density is None or bool(seen.any()) or drawing)
    actions, rng = model.translator.read_actions(proposed), np.random.default_rng(seed)
    windows = _Windows(log, model.rounds, actions)

    # Cross-fitting: whatever is said of a row is said by a model that has not seen it.
    folds, said = rng.permutation(len(log)) % (_FOLDS_TO_REFIT if seen.any() else _FOLDS), []
    for fold in range(folds.max() + 1):
        rows = np.flatnonzero(folds == fold)
        model.learn(np.flatnonzero(folds != fold))
        if len(refitted := rows[seen[rows]]):
            for half, values in model.best(rows).items():
                actions[half][refitted] = values[seen[rows]]
        own = rows_of(actions, rows)
        logged, expected = model.predict(rows), model.predict(rows, own)["reward"]
        blurred = model.predict(rows, windows.draw(own, rng))["reward"]
        said.append(logged | {"row": rows, "expected": expected, "blurred": blurred})
    order = np.argsort(np.concatenate([each["row"] for each in said]))
    guess = {key: np.concatenate([each[key] for each in said])[order] for key in said[0]}

    density = log.density if log.density is not None else guess["usual"].clip(min=RAREST).prod(-1) / windows.volume
    weights = windows.density(actions) / density
    blur = float(np.mean(guess["expected"] - guess["blurred"]))
    warnings = fixed_by_context(log.columns, guess["usual"]) if "usual" in guess else []
    if log.density is not None and np.all(log.density == 1) and not warnings and "scaled" not in actions:
        warnings.append("The log cannot tell what another action would earn, because every density is 1.")
    result = Estimate(
        estimators.ips(weights, log.reward, blur),
        estimators.snips(weights, log.reward, blur),
        estimators.doubly_robust(weights, log.reward - guess["reward"], guess["expected"], _UNMENDED * blur),
        Interval.of_mean(log.reward),
        estimators.effective_rows(weights),
        len(log),
        log.density is None,
        int(seen.sum()),
        windows.reach,
        warnings + _about_weights(weights, estimated=log.density is None),
    )
    return result, model


class _Windows:
    """No logged value is exactly the policy's, so the policy is taken to draw from a window around its own.

    The window is Silverman's for a box, and ends where the log's range does. A whole number n stands for n ± 1/2.
    """

    def __init__(self, log: "Log", logged: Arrays, proposed: Arrays) -> None:
        columns = [each for each in log.columns.action if not each.labels]
        self._logged, self._integer = logged, np.array([each.integer for each in columns], bool)
        self._low = np.array([each.low for each in columns]) - self._integer / 2
        self._high = np.array([each.high for each in columns]) + self._integer / 2
        self._reach = np.zeros(0)
        if columns:
            taken = logged["scaled"].astype(float)
            spread = np.minimum(taken.std(0), (taken - proposed["scaled"]).std(0))
            reach = np.maximum(1.84 * spread * len(log) ** (-1 / (4 + len(columns))), (self._high - self._low) / 256)
            self._reach = np.where(self._integer, np.floor(reach) + 0.5, reach)
        self.reach = {each.name: float(reach) for each, reach in zip(columns, self._reach, strict=True)}
        choices = [len(each.labels) for each in log.columns.action if each.labels]
        self.volume = float(np.prod(self._high - self._low) * np.prod(choices, dtype=float))  # of all actions

    def density(self, actions: Arrays) -> np.ndarray:
        """The policy's, at each logged action."""
        density = np.ones(len(self._logged["reward"]))
        if "discrete" in actions:
            density *= (actions["discrete"] == self._logged["discrete"]).all(-1)
        if "scaled" in actions:
            (left, right), taken = self._ends(actions["scaled"]), self._logged["scaled"]
            is_inside = (abs(taken - self._centres(actions["scaled"])) <= self._reach) & (left < right)
            density *= (is_inside / np.where(is_inside, right - left, 1)).prod(-1)
        return density

    def draw(self, actions: Arrays, rng: np.random.Generator) -> Arrays:
        if "scaled" not in actions:
            return actions
        left, right = self._ends(actions["scaled"])
        return actions | {"scaled": (left + rng.random(left.shape) * (right - left)).astype(np.float32)}

    def _centres(self, values: np.ndarray) -> np.ndarray:
        return np.where(self._integer, values.round(), values.astype(float))

    def _ends(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        centres = self._centres(values)
        return np.maximum(centres - self._reach, self._low), np.minimum(centres + self._reach, self._high)


def _about_weights(weights: np.ndarray, *, estimated: bool) -> list[str]:
    """The weights average 1 if the densities are right, and the log tries all that the policy does."""
    effective, mean = estimators.effective_rows(weights), Interval.of_mean(weights)
    if effective < _FEWEST_ROWS:
        return [
            f"The log cannot tell what this policy would earn: in effect only {effective:.0f} of its rows did as the "
            "policy would. Trust none of the intervals. Log more rows, with more variety in the action."
        ]
    cause = "" if estimated else ", or the densities are not per unit of the action"
    if mean.high < 0.9:
        return [
            f"The log cannot fully tell what this policy would earn: the weights average {mean.value:.2g}, not 1. The "
            f"policy acts at or beyond the edge of what was tried{cause}. IPS is off by that factor, and the doubly "
            "robust estimate leans on its model, which its interval does not allow for."
        ]
    if mean.low > 1.1:
        return [
            f"The densities do not fit the log: the weights average {mean.value:.3g}, not 1. Each must be the "
            "probability of the choices, times the density of the continuous values per unit. Trust only SNIPS."
        ]
    return []
