"""`report`: from runs to one page."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike

from gearstick.core import ConfigError
from gearstick.core.files import as_path


def report(
    runs: str | PathLike[str] | Iterable[str | PathLike[str]],
    out: str | PathLike[str],
    *,
    title: str | None = None,
    choices: Mapping[str, Sequence[str]] | None = None,
) -> list[str]:
    """Write one self-contained HTML page about `runs`, and return its warnings, each as a line of text.

    Args:
        runs: The folder of a run, a folder of runs or of seeds, or several of those.
        out: The page's file. It replaces an earlier report, and nothing else.
        title: By default, the environment's name.
        choices: What to call the choices of a part of the action, such as {"action.order": ["hold", "buy"]}.
    """
    from gearstick.reporting.page.document import write_report  # matplotlib is slow to import

    is_one = isinstance(runs, str) or not isinstance(runs, Iterable)
    paths = [as_path("A run", run) for run in ([runs] if is_one else runs)]  # type: ignore[union-attr]
    if not paths:
        raise ConfigError("A report needs at least one run.")
    choices = {} if choices is None else choices
    if not isinstance(choices, Mapping) or not all(isinstance(names, list | tuple) for names in choices.values()):
        raise ConfigError(f"choices is {choices!r:.60}. Give a list of names for each part of the action.")
    names = {part: [str(name) for name in given] for part, given in choices.items()}
    return write_report(paths, as_path("`out=`", out), None if title is None else str(title), names)
