"""Puts the page together, and writes it."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from importlib.resources import files
from pathlib import Path, PureWindowsPath
from xml.etree.ElementTree import Element, tostring

from gearstick.core import VERSION, ConfigError, StorageError, write_atomically
from gearstick.core.signatures import MARK, check_replaceable
from gearstick.reporting.choices import ChoiceNames
from gearstick.reporting.history import History, read_histories
from gearstick.reporting.page import figures, tables
from gearstick.reporting.page.groups import make_groups
from gearstick.reporting.page.markup import Content, tag
from gearstick.reporting.page.videos import videos
from gearstick.reporting.runs import find_runs, run_names
from gearstick.reporting.wording import counted

MOST_RUNS = 100
# The browser itself then refuses any script, and any request.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def write_report(paths: Sequence[Path], out: Path, title: str | None, names: ChoiceNames) -> list[str]:
    """Returns the warnings, each as a line of text."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise StorageError(f"A report is a web page, but its name is {out.name!r}. End it in .html.")
    check_replaceable(out, ".html")
    found = find_runs(paths)
    if len(found) > MOST_RUNS:
        raise ConfigError(f"That is {len(found)} runs, but a report takes up to {MOST_RUNS}. Name fewer.")
    runs = dict(zip(found, run_names(found, least_parts=2), strict=True))
    histories = [history for run, name in runs.items() for history in read_histories(run, name)]
    _check_names(names, histories)

    body, warnings = _body(histories, names, videos(runs))
    facts = [
        counted(len(runs), "run"),
        counted(len(warnings), "warning") if warnings else "no warnings",
        f"{date.today():%Y-%m-%d}",
    ]
    page = tostring(_page(title or _title(histories), facts, body), "unicode", method="html")
    write_atomically(out, f"<!DOCTYPE html>\n<!-- {MARK} -->\n{page}\n".encode(errors="backslashreplace"))
    return warnings


def _body(histories: list[History], names: ChoiceNames, video: list[Content]) -> tuple[list[Content], list[str]]:
    behaviors = defaultdict(list)
    for history in histories:
        behaviors[history.behavior].append(history)
    if len(behaviors) == 1:
        return _sections(histories, names, video)
    links, warnings = [], []
    parts: list[Content] = []
    for number, (behavior, own) in enumerate(behaviors.items(), 1):
        sections, lines = _sections(own, names, [])
        count = tag("small", counted(len(lines), "warning")) if lines else None
        links.append(tag("a", behavior, count, href=f"#behavior-{number}"))
        parts.append([tag("h2.behavior", tag("small", "Behaviour "), behavior, id=f"behavior-{number}"), sections])
        warnings += [f"{behavior} in {line}" for line in lines]
    return [tag("nav", links), _section("Video", video), parts], warnings


def _sections(histories: list[History], names: ChoiceNames, video: list[Content]) -> tuple[list[Content], list[str]]:
    groups = make_groups(histories)
    warnings, lines = tables.warnings(groups, names)
    sections = {
        "Results": tables.results(groups),
        "Warnings": warnings,
        "Return": figures.returns(groups),
        "Choices": figures.choices(groups, names),
        "From the environment": figures.environment_metrics(groups),
        "Video": video,
        "Settings": tables.settings(groups),
        "Inside training": figures.diagnostics(groups),
    }
    return [_section(heading, content) for heading, content in sections.items()], lines


def _section(heading: str, content: list[Content]) -> Element | None:
    return tag("section", tag("h2", heading), content) if content else None


def _page(title: str, facts: list[str], body: Content) -> Element:
    style = Element("style")
    style.text = files(__package__).joinpath("style.css").read_text(encoding="utf-8")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("link", rel="icon", href="data:,"),
        style,
    )
    header = tag("header", tag("h1", title), tag("p.note", " · ".join(facts)))
    footer = tag("footer", tag("p.note", f"{MARK} {VERSION}"))
    return tag("html", head, tag("body", header, tag("main", body), footer), lang="en")


def _title(histories: Sequence[History]) -> str:
    """The environment's name, without the folders that lead to it, if all the runs share one."""
    envs = {str(each.settings.get("env") or each.settings.get("env_settings.env_path") or "") for each in histories}
    name = PureWindowsPath(envs.pop()).name if len(envs) == 1 else ""  # which splits at either kind of slash
    return f"Training on {name.rpartition(':')[2]}" if name else "Training report"


def _check_names(names: ChoiceNames, histories: Sequence[History]) -> None:
    parts = sorted({part for each in histories for part in each.choices})
    for part, given in names.items():
        if part not in parts:
            known = f"The runs have {', '.join(parts)}" if parts else "The runs have logged none"
            raise ConfigError(f"`choices=` names {part!r}, which is no discrete part of the action. {known}.")
        if len(given) not in (sizes := {len(each.choices[part]) for each in histories if part in each.choices}):
            raise ConfigError(
                f"{part} has {max(sizes)} choices, but `choices=` names {len(given)}. Name each, in order."
            )
