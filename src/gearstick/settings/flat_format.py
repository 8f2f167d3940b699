"""Recognises the flat configs of ML-Agents from before mid-2020, and shows them in today's form."""

import re
from typing import Any

import yaml

from gearstick.core import ConfigError
from gearstick.settings.behavior import DEFAULT_ALGORITHM, BehaviorSettings
from gearstick.settings.document import Document, merge
from gearstick.settings.hyperparameters import TRAINERS
from gearstick.settings.networks import MemorySettings, NetworkSettings
from gearstick.settings.run import BEHAVIOR_HEADINGS, RunSettings

_MARKS = {"trainer", "use_recurrent", "batch_size", "buffer_size", "hidden_units"}
_MOST_SHOWN = 3


def refuse_flat_format(document: Document) -> None:
    blocks = {name: block for name, block in document.values.items() if isinstance(block, dict)}
    if document.values.keys() & BEHAVIOR_HEADINGS:
        return
    known = RunSettings.model_fields | BehaviorSettings.model_fields
    first = next((name for name, block in blocks.items() if name not in known and block.keys() & _MARKS), None)
    if first is None:
        return
    default = blocks.pop("default", {})
    shown = {name: _nested(merge(default, block)) for name, block in list(blocks.items())[:_MOST_SHOWN]}
    converted = {"behaviors": shown} if shown else {"default_settings": _nested(default)}
    # The reader keeps numbers and truth values as text, which would be shown in quotes.
    text = re.sub(r"'([\w.+-]+)'$", r"\1", yaml.safe_dump(converted, sort_keys=False, allow_unicode=True), flags=re.M)
    rest = f"\nAnd likewise for the other {len(blocks) - _MOST_SHOWN}." if len(blocks) > _MOST_SHOWN else ""
    problem = "this is the old flat format, which ML-Agents dropped in 2020. Write it in the new one, like this"
    raise ConfigError(f"{document.message((first,), problem)}\n\n{text}{rest}".rstrip())


def _nested(flat: dict[str, Any]) -> dict[str, Any]:
    def among(kind: Any) -> dict[str, Any]:
        return {key: value for key, value in flat.items() if key in kind.model_fields}

    trainer = str(flat.get("trainer", DEFAULT_ALGORITHM)).lower()
    network = among(NetworkSettings)
    if str(flat.get("use_recurrent")).lower() in ("true", "yes", "on"):
        network["memory"] = among(MemorySettings)
    hyperparameters = among(TRAINERS[trainer if trainer in TRAINERS else DEFAULT_ALGORITHM])
    blocks = {"hyperparameters": hyperparameters, "network_settings": network}
    return {"trainer_type": trainer} | blocks | among(BehaviorSettings)
