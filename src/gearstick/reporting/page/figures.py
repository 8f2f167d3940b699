"""The sections of the page that are charts. Each takes the groups of one behaviour."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from xml.etree.ElementTree import Element

import numpy as np

from gearstick.reporting.choices import ChoiceNames, Fate, choice_name, fate
from gearstick.reporting.page.charts import Line, axes_for, colour, line_chart, share_axes, stacked_chart, swatch
from gearstick.reporting.page.groups import Group, final
from gearstick.reporting.page.markup import Content, tag
from gearstick.reporting.runs import in_natural_order
from gearstick.reporting.wording import amount, counted, percentage
from gearstick.training.evaluator import EVAL_RETURN

MOST_CHARTS = 48  # in one section
_OUTCOMES = {
    "success_rate": "Success rate",
    "elo": "Rating under self-play",
    "group_return": "Return of the team",
    "episode_length": "Episode length",
}
_SHARES = ("success_rate", "eval/success_rate")
_FIRST_DIAGNOSTICS = ("entropy", "approx_kl", "explained_variance", "value/extrinsic", "value_loss", "policy_loss")


def evaluation_word(groups: Sequence[Group]) -> str:
    evaluated = [each for group in groups for each in group.seeds if EVAL_RETURN in each.figures]
    return "Held out" if all(each.is_held_out for each in evaluated) else "In evaluation"


def returns(groups: Sequence[Group]) -> list[Content]:
    training, evaluation = _lines(groups, "return"), _lines(groups, EVAL_RETURN)
    word, main = evaluation_word(groups), []
    if training or evaluation:
        axes = axes_for(training + evaluation, _last_step(groups))
        if len(groups) == 1:
            # One group leaves colour free to tell the two apart.
            evaluation = [line._replace(colour=colour(1)) for line in evaluation]
            keys = [(colour(0), "solid", "In training")] * len(training)
            keys += [(colour(1), "dashed", f"{word}, playing greedily")] * len(evaluation)
            legend = tag("ul.legend", (tag("li", swatch(paint, kind), text) for paint, kind, text in keys))
            main = [line_chart("Mean return of an episode", training + evaluation, axes, legend)]
        else:
            panels = ("In training", "return", training), (f"{word}, playing greedily", EVAL_RETURN, evaluation)
            main = [line_chart(text, lines, axes, _legend(groups, metric)) for text, metric, lines in panels if lines]
    others = [_chart(groups, metric, title) for metric, title in _OUTCOMES.items() if _varies(groups, metric)]
    if _lines(groups, "eval/success_rate"):
        others.insert(1, _chart(groups, "eval/success_rate", f"Success rate, {word.lower()}"))
    if not main and not others:
        return []
    note = "Curves are smoothed, and run over agent steps."
    if any(len(group.seeds) > 1 for group in groups):
        note += " A line is the mean of the seeds, and its band spans the lowest to the highest."
    return [tag("p.note", note), tag("div.charts.large", main), _grid(others)]


def choices(groups: Sequence[Group], names: ChoiceNames) -> list[Content]:
    parts = dict.fromkeys(part for group in groups for each in group.seeds for part in each.choices)
    pairs = [(part, group) for part in parts for group in groups if any(part in each.choices for each in group.seeds)]
    charts = [_choice_chart(group, part, names, groups) for part, group in pairs[:MOST_CHARTS]]
    note = "How often each choice was made in training, exploration included. The figures are those at the end."
    return [tag("p.note", note), _grid(charts), _left_out(len(pairs))] if charts else []


def environment_metrics(groups: Sequence[Group]) -> list[Content]:
    metrics = [metric for metric in _metrics(groups) if metric.startswith("env/")]
    charts = [_chart(groups, metric, metric.removeprefix("env/")) for metric in metrics[:MOST_CHARTS]]
    note = "What the environment reported in training."
    return [tag("p.note", note), _grid(charts), _left_out(len(metrics))] if charts else []


def diagnostics(groups: Sequence[Group]) -> list[Content]:
    """Every other column. The three that say most are shown at once, and the rest are folded away."""
    shown = {"return", EVAL_RETURN, "eval/success_rate", "seconds", *_OUTCOMES}
    metrics = [
        each for each in _metrics(groups) if each not in shown and not each.startswith(("env/", "choice/", "masked/"))
    ]
    first = [metric for metric in _FIRST_DIAGNOSTICS if metric in metrics][:3]
    rest = [metric for metric in metrics if metric not in first]
    rest.sort(key=lambda metric: "/" in metric)  # A wide action's many entropies must not crowd out the losses.
    folded = _grid([_chart(groups, metric, metric) for metric in rest[:MOST_CHARTS]]), _left_out(len(rest))
    more = tag("details", tag("summary", counted(len(rest), "more metric")), folded) if rest else None
    return [_grid([_chart(groups, metric, metric) for metric in first]), more] if metrics else []


def _choice_chart(group: Group, part: str, names: ChoiceNames, groups: Sequence[Group]) -> Element:
    seeds = [each for each in group.seeds if part in each.choices]
    shares, keys = [], []
    for index, choice in enumerate(seeds[0].choices[part]):
        metric = f"choice/{part}/{choice}"
        shares += [line._replace(colour=_choice_colour(index)) for line in group.lines(metric)]
        fates = Counter(fate(each, part, choice) for each in seeds if metric in each.figures)
        remarks = [
            kind.value + (f" in {count} of {len(seeds)} seeds" if count < len(seeds) else "")
            for kind, count in fates.items()
            if kind is not Fate.MADE
        ]
        share = percentage(float(np.mean(group.values(partial(final, metric=metric)))))
        name = swatch(shares[-1].colour), choice_name(seeds[0], part, choice, names)
        keys.append(tag("li", name, " ", tag("b", share), [" ", tag("em", "; ".join(remarks))] if remarks else None))
    title = [part, tag("small", group.label()) if len(groups) > 1 else None]
    return stacked_chart(title, shares, _last_step(groups), tag("ul.legend", keys))


def _choice_colour(index: int) -> str:
    """Other than those of the groups, which stand beside them."""
    tones = ("#9db4cf", "#3d5a80", "#e9b872", "#b5654a", "#7fb69b", "#8e7aa8", "#d9a5b3", "#5c7a4e")
    return tones[index] if index < len(tones) else colour(index + 2)


def _chart(groups: Sequence[Group], metric: str, title: str) -> Element:
    lines, last_step = _lines(groups, metric), _last_step(groups)
    axes = share_axes(last_step) if metric in _SHARES else axes_for(lines, last_step)
    return line_chart(title, lines, axes, _legend(groups, metric))


def _legend(groups: Sequence[Group], metric: str) -> Element:
    """With each group's value at the end."""
    keys, show = [], percentage if metric in _SHARES else amount
    for group in groups:
        if group.lines(metric):
            value = show(float(np.mean(group.values(partial(final, metric=metric)))))
            keys.append(tag("li", group.label() if len(groups) > 1 else "At the end", " ", tag("b", value)))
    return tag("ul.legend", keys)


def _lines(groups: Sequence[Group], metric: str) -> list[Line]:
    return [line for group in groups for line in group.lines(metric)]


def _varies(groups: Sequence[Group], metric: str) -> bool:
    """Episodes that are all of one length need no chart."""
    values = [curve[:, 1] for line in _lines(groups, metric) for curve in line.curves]
    return bool(values) and (metric != "episode_length" or np.ptp(np.concatenate(values)) > 0)


def _metrics(groups: Sequence[Group]) -> list[str]:
    return sorted({metric for group in groups for each in group.seeds for metric in each.figures}, key=in_natural_order)


def _last_step(groups: Sequence[Group]) -> int:
    return max(1, *(each.steps for group in groups for each in group.seeds))


def _grid(charts: Sequence[Element]) -> Element | None:
    return tag("div.charts", charts) if charts else None


def _left_out(charts: int) -> Element | None:
    if charts <= MOST_CHARTS:
        return None
    return tag("p.note", f"{charts - MOST_CHARTS} more are left out. gearstick plot --metric draws any column.")
