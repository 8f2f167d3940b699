"""`fit`: from a log to a bandit."""

import logging
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from gearstick.api.arguments import count
from gearstick.bandits.arguments import Names, read_roles
from gearstick.bandits.bandit import Bandit, fitted_bandit
from gearstick.bandits.offline import LogModel, fixed_by_context
from gearstick.bandits.response import draw_response
from gearstick.bandits.saving import check_folder
from gearstick.bandits.settings import Given, read_settings
from gearstick.core import StorageError
from gearstick.core.errors import only_warning
from gearstick.core.files import as_path
from gearstick.core.signatures import check_replaceable
from gearstick.storage.agents import BANDIT

logger = logging.getLogger(__name__)

MODEL, RESPONSE = "bandit.onnx", "response.png"


def fit(
    log: Any,
    action: Names = None,
    reward: str | None = None,
    density: str | None = None,
    out: str | PathLike[str] | None = None,
    *,
    context: Names = None,
    ignore: Names = None,
    categories: Names = None,
    decimal: str | None = None,
    encoding: str | None = None,
    seed: int = 0,
    settings: Given = None,
    force: bool = False,
) -> Bandit:
    """Learn from a log which action is best in each context, among those that the log has tried there.

    Args:
        log: A DataFrame, or the path of a CSV, Parquet or Vowpal Wabbit file. The last names its own columns.
        action: The column of the action, or several.
        reward: The column of what it earned. More is better.
        density: The column of the density with which the action was chosen, for `estimate`.
        out: A folder for the bandit, its ONNX model and a picture of the response.
        context: The columns that are known before the action. By default, all the others but ids and dates.
        ignore: Columns to leave out.
        categories: Columns whose numbers are codes.
        decimal: "." or ",", where the cells do not show it.
        encoding: That of a text file, unless it is UTF-8 or has a byte-order mark.
        force: Replace a bandit that is in `out`.
    """
    from gearstick.bandits.logs.reading import read_log

    chosen, seed = read_settings("igw", settings), count("seed", seed, least=0)
    folder = None if out is None else _free_folder(as_path("`out=`", out), force)
    roles = read_roles(action, reward, density, context, ignore, categories, decimal, encoding, chosen.missing_reward)
    rows = read_log(log, roles)
    model, everything = LogModel(rows, chosen, seed), np.arange(len(rows))
    bandit = fitted_bandit(model.translator, chosen, model.learn(everything), rows.fingerprints())
    for warning in fixed_by_context(rows.columns, model.predict(everything)["usual"]):
        logger.warning("%s The bandit keeps to what was logged.", warning)
    if folder:
        bandit.save(folder)
        draw_response(model, rows.columns, folder / RESPONSE)
        with only_warning("The bandit itself is saved."):
            bandit.export(folder / MODEL)
    return bandit


def _free_folder(folder: Path, force: bool) -> Path:
    check_folder(folder)
    for file in (folder / MODEL, folder / RESPONSE):
        check_replaceable(file, file.suffix)
    if not force and any((folder / file).exists() for file in (BANDIT, MODEL, RESPONSE)):
        raise StorageError(f"{folder} already holds a bandit. Replace it (`force=True`), or choose another folder.")
    return folder
