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
        elif not check.is_of_training:
            continue
        elif checked:
            passed.append(title + ("" if checked == len(histories) else f" (in the {counted(checked, 'run')} checked)"))
        else:
            skipped.append(tag("p.note", f"Not checked: {title}, which needs {check.needs}."))
    clear = tag("p.clear", f"No sign of: {', '.join(passed)}.") if passed else None
    return [boxes, clear, skipped], lines


def settings(groups: Sequence[Group]) -> list[Content]:
    every = [group.seeds[0].settings for group in groups]
    keys = list(dict.fromkeys(key for each in every for key in each))
    blocks = [key.partition(".")[0] for key in keys]
    keys.sort(key=lambda key: blocks.index(key.partition(".")[0]))
    shared = [key for key in keys if all(each.get(key) == every[0].get(key) for each in every)]
    rows = [[_breakable(key), *(_setting(each.get(key)) for each in every)] for key in keys if key not in shared]
    is_comparison = sum(len(group.seeds) for group in groups) > 1
    differences = None
    if rows:
        differences = _table(["What differs", *(group.label() for group in groups)], rows)
    elif is_comparison:
        differences = tag("p.note", "Apart from their seeds, the runs have the same settings.")

    def listed(heading: str, keys: Sequence[str]) -> Element | None:
        return (
            _table([heading, "Value"], [[_breakable(key), _setting(every[0][key])] for key in keys]) if keys else None
        )

    # A reader's first question is what it trained on, and what was held out.
    of_task = [key for key in shared if key.partition(".")[0] in ("env", "env_kwargs", "eval_env", "eval_env_kwargs")]
    rest = [key for key in shared if key not in of_task]
    summary = counted(len(rest), "more setting") + (" in common" if is_comparison else "")
    folded = tag("details", tag("summary", summary), listed("Setting", rest)) if rest else None
    return [differences, listed("Environment", of_task), folded] if keys else []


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
    remarks = [
        tag("p.remark", f"{each.name}: " if len(group.seeds) > 1 else None, text)
        for each in group.seeds
        if (text := _remark(each))
    ]
    return tag("div.card", tag("h3", group.label()), tag("p.note", _outline(group.seeds)), tag("dl", numbers), remarks)


def _outline(seeds: Sequence[History]) -> str:
    """Such as "PPO · 3 seeds · 200k steps"."""
    facts = [str(algorithm).upper()] if (algorithm := seeds[0].settings.get("trainer_type")) else []
    if len(seeds) > 1:
        facts.append(f"{len(seeds)} seeds")
    elif seeds[0].seed is not None:
        facts.append(f"seed {seeds[0].seed}")
    fewest, most = short_count(min(each.steps for each in seeds)), short_count(max(each.steps for each in seeds))
    facts.append(f"{most} steps" if fewest == most else f"{fewest} to {most} steps")
    if simulated := [each.figures["simulated_steps"][-1, 1] for each in seeds if "simulated_steps" in each.figures]:
        facts.append(f"{short_count(float(np.mean(simulated)))} simulated")
    return " · ".join(facts)


def _remark(history: History) -> str | None:
    if not history.figures:
        return "From its checkpoint alone: metrics.csv is missing, or has no row that can be read."
    planned = history.settings.get("max_steps")
    if isinstance(planned, int) and history.steps < 0.99 * planned:
        return f"At {short_count(history.steps)} of {short_count(planned)} steps: still going, or stopped early."
    return None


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
