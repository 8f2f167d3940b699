"""The sections of the page that are figures and words: results, warnings and settings."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from gearstick.reporting.choices import ChoiceNames
from gearstick.reporting.diagnosis import CHECKS, Case
from gearstick.reporting.history import History
from gearstick.reporting.page.figures import evaluation_word
from gearstick.reporting.page.groups import Group, final
from gearstick.reporting.page.markup import Content, tag
from gearstick.reporting.wording import amount, counted, percentage, short_count
from gearstick.training.evaluator import EVAL_RETURN

Measure = Callable[[History], float | None]


def results(groups: Sequence[Group]) -> list[Content]:
    """A card for each group, and under them a row for each run."""
    measures = _measures(groups)
    cards = tag("div.cards", (_card(group, measures) for group in groups))
    if all(len(group.seeds) == 1 for group in groups):
        return [cards]
    rows = [
        [each.name, _setting(each.seed), f"{each.steps:,}"]
        + [_setting(None) if (value := measure(each)) is None else show(value) for _, measure, show in measures]
        for group in groups
        for each in group.seeds
    ]
    table = _table(["Run", "Seed", "Steps", *(title for title, _, _ in measures)], rows)
    return [cards, tag("details", tag("summary", "Each seed"), table)]


def warnings(groups: Sequence[Group], names: ChoiceNames) -> tuple[list[Content], list[str]]:
    """The section, and each warning as a line of text."""
    histories = [each for group in groups for each in group.seeds]
    boxes, lines, passed, skipped = [], [], [], []
    for check in CHECKS:
        outcomes = [(each, check.find(Case(each, histories, names))) for each in histories]
        found = [(each.name, sentence) for each, sentences in outcomes for sentence in sentences or ()]
        checked = sum(sentences is not None for _, sentences in outcomes)
        title = check.title[0].lower() + check.title[1:]
        if found:
            items = (tag("li", tag("b", name), " ", sentence) for name, sentence in found)
            boxes.append(tag("div.warning", tag("h3", check.title), tag("ul", items), tag("p", check.advice)))
            lines += [f"{name}: {title}. {sentence}" for name, sentence in found]
        elif checked:
            passed.append(title + ("" if checked == len(histories) else f" (in the {counted(checked, 'run')} checked)"))
        else:
            skipped.append(f"{title}, which needs {check.needs}")
    clear = tag("p.clear", f"No sign of: {', '.join(passed)}.") if passed else None
    return [boxes, clear, tag("p.note", f"Not checked: {'; '.join(skipped)}.") if skipped else None], lines


def settings(groups: Sequence[Group]) -> list[Content]:
    every = [group.seeds[0].settings for group in groups]
    keys = dict.fromkeys(key for each in every for key in each)
    shared = [key for key in keys if all(each.get(key) == every[0].get(key) for each in every)]
    rows = [[_breakable(key), *(_setting(each.get(key)) for each in every)] for key in keys if key not in shared]
    differences = None
    if rows:
        differences = _table(["What differs", *(group.label() for group in groups)], rows)
    elif keys and sum(len(group.seeds) for group in groups) > 1:
        differences = tag("p.note", "Apart from their seeds, the runs have the same settings.")
    same = _table(["Setting", "Value"], [[_breakable(key), _setting(every[0][key])] for key in shared])
    summary = counted(len(shared), "setting") + (" in common" if differences is not None else "")
    return [differences, tag("details", tag("summary", summary), same) if shared else None] if keys else []


def _measures(groups: Sequence[Group]) -> list[tuple[str, Measure, Callable[[float], str]]]:
    word = evaluation_word(groups)
    measures: list[tuple[str, Measure, Callable[[float], str]]] = [
        ("Return in training", partial(final, metric="return"), amount),
        (f"{word}, last", partial(final, metric=EVAL_RETURN), amount),
        (f"{word}, best", _best_evaluation, amount),
        ("Success in training", partial(final, metric="success_rate"), percentage),
        (f"Success, {word.lower()}", partial(final, metric="eval/success_rate"), percentage),
        ("Rating", partial(final, metric="elo"), amount),
    ]
    return [each for each in measures if any(group.values(each[1]) for group in groups)]


def _best_evaluation(history: History) -> float | None:
    return history.figures[EVAL_RETURN][:, 1].max() if EVAL_RETURN in history.figures else None


def _card(group: Group, measures: Iterable[tuple[str, Measure, Callable[[float], str]]]) -> Element:
    numbers = []
    for title, measure, show in measures:
        if values := group.values(measure):
            low, high = show(min(values)), show(max(values))
            reach = tag("small", f"{low} to {high}" if low != high else "in every seed") if len(values) > 1 else None
            numbers.append(tag("div", tag("dt", title), tag("dd", show(float(np.mean(values))), reach)))
    first = group.seeds[0]
    steps = dict.fromkeys(map(short_count, sorted(each.steps for each in group.seeds)))
    facts = [
        str(first.settings.get("trainer_type", "")).upper(),
        counted(len(group.seeds), "seed")
        if len(group.seeds) > 1
        else ""
        if first.seed is None
        else f"seed {first.seed}",
        " to ".join(dict.fromkeys([min(steps, key=list(steps).index), list(steps)[-1]])) + " steps",
    ]
    remarks = [tag("p.remark", f"{each.name} {text}.") for each in group.seeds if (text := _remark(each))]
    heading = tag("h3", group.label()), tag("p.note", " · ".join(filter(None, facts)))
    return tag("div.card", heading, tag("dl", numbers), remarks)


def _remark(history: History) -> str:
    if not history.figures:
        return "has no rows in metrics.csv that can be read, so this is from its checkpoint"
    planned = history.settings.get("max_steps")
    if isinstance(planned, int) and history.steps < 0.99 * planned:
        return f"is at {short_count(history.steps)} of {short_count(planned)} steps: still going, or stopped early"
    return ""


def _table(headings: Iterable[Content], rows: Iterable[Sequence[Content]]) -> Element:
    head = tag("thead", tag("tr", (tag("th", heading, scope="col") for heading in headings)))
    body = tag("tbody", (tag("tr", tag("th", row[0], scope="row"), (tag("td", x) for x in row[1:])) for row in rows))
    return tag("div.table", tag("table", head, body))


def _breakable(key: str) -> list[Content]:
    """On a narrow screen, a dotted key wraps after a dot."""
    *blocks, last = key.split(".")
    return [*((tag("span.block", f"{block}."), tag("wbr")) for block in blocks), last]


def _setting(value: Any) -> str:
    return "\N{EN DASH}" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
