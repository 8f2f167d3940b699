"""Writes settings.md from the settings model: `python docs/generate_settings.py`."""

from collections.abc import Iterable
from pathlib import Path

import yaml
from pydantic.fields import FieldInfo

from gearstick.settings import TRAINERS, BehaviorSettings, RewardSignals, RunSettings
from gearstick.settings.behavior import AgentSettings
from gearstick.settings.command_line import flag_keys
from gearstick.settings.document import MAX_DEPTH, MAX_VALUES
from gearstick.settings.fields import MAX_DIGITS, MAX_PATH, Block, block_type
from gearstick.settings.networks import EncoderSettings, MemorySettings, NetworkSettings
from gearstick.settings.parameters import SAMPLERS, CompletionCriteria, Lesson, SamplerSettings
from gearstick.settings.run_checks import MAX_BEHAVIORS
from gearstick.settings.yaml_file import MAX_BYTES, MAX_CHARACTERS, MAX_KEY

PAGE = Path(__file__).with_name("settings.md")

INTRODUCTION = f"""\
# Settings

<!-- Written by generate_settings.py from the settings model. Change the model, then run that script. -->

`train` and `learn` share one vocabulary, that of ML-Agents with some keys added. The defaults below are those of
`learn`. `train` lays its own tuned defaults over them, and writes what it used to the run's `settings.yaml`.

| Command | Takes | From, weakest first |
|---|---|---|
| `gearstick train`, `gs.train` | [one behaviour's settings](#a-behaviour) | tuned defaults, `--config FILE` or \
`settings=`, `--set dotted.key=value` |
| `gearstick learn` | [a run's settings](#a-run-of-learn) | defaults, `default_settings`, the rest of the file, flags |

`gearstick check FILE.yaml` prints a file's resolved settings, or what is wrong and on which line.

## Files

- YAML in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, with any line endings. No-break spaces may indent.
- Windows-1252, Windows-1251 and GBK open too. A few letters do not always tell them apart, so a warning says which \
was taken.
- Numbers may be written `0.0003`, `3e-4`, `5.0e5` or `1_000`, and counts also `200k` or `1.5M`. A comma is an error, \
and so is a count such as `200.000` or `1.500k`, whose dot may mark thousands.
- Choices such as `PPO` and `Linear`, and truth values, may be in any case.
- A path may start with `~`.
- Anchors and `<<` work, but tags such as `!!python/object` do not. Of a repeated key the last counts, with a warning.
- `memory: {{}}` turns a block on and `memory: null` off. A bare `memory:` is off too, with a warning.
- An unknown key is an error that names the nearest match, also for the names of Stable-Baselines3. In `learn`, those \
that ML-Agents ignores get a warning.

## --set

The value is YAML, as in `--set network_settings.memory={{}}`. But a path or a name is taken as typed, with any \
quotes or `#` in it. To unset one, give nothing or `null`: `--set init_path=`.

## Settings that do nothing

A key gets a warning if the algorithm or another setting leaves it no use, such as `time_horizon` with replay or \
`bins` with a Gaussian head. The defaults that a run's `settings.yaml` spells out get none, nor does any \
default under `learn`. Nor do keys for what the environment lacks, such as images or continuous actions.

## Limits

| Of | At most |
|---|---|
| A file | {MAX_BYTES // 1024} KiB, and {MAX_BEHAVIORS:,} behaviours |
| A file with its aliases expanded | {MAX_DEPTH} levels, {MAX_VALUES:,} values and {MAX_CHARACTERS:,} characters |
| A number, a key, a path | {MAX_DIGITS}, {MAX_KEY:,} and {MAX_PATH:,} characters |
"""


def default(field: FieldInfo) -> str:
    if isinstance(field.json_schema_extra, dict):
        return str(field.json_schema_extra["rule"])
    if field.default_factory:
        return ""
    if field.is_required():
        return "required"
    return f"`{yaml.safe_dump([field.default], default_flow_style=True).strip()[1:-1]}`"


def meaning(field: FieldInfo) -> str:
    choices = getattr(field.annotation, "__args__", ())
    if choices and all(isinstance(choice, str) for choice in choices):
        return f"{field.description} One of {', '.join(f'`{choice}`' for choice in choices)}."
    return field.description or ""


def table(title: str, header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([title, "", lines[0], "|---" * len(header) + "|", *lines[1:], ""])


def keys(title: str, kind: type[Block]) -> str:
    rows = ([f"`{key}`", default(field), meaning(field)] for key, field in kind.model_fields.items())
    return table(title, ["Key", "Default", "Meaning"], rows)


def keys_of_several(title: str, noun: str, kinds: dict[str, type[Block]]) -> str:
    """One row for each key, or more where its default or meaning depends on the kind."""
    rows: dict[str, dict[tuple[str, str], list[str]]] = {}
    for name, kind in kinds.items():
        for key, field in kind.offered_fields().items():
            rows.setdefault(key, {}).setdefault((default(field), meaning(field)), []).append(name)
    lines = (
        [f"`{key}`", "all" if len(names) == len(kinds) else ", ".join(names), *form]
        for key, forms in rows.items()
        for form, names in forms.items()
    )
    return table(title, ["Key", noun, "Default", "Meaning"], lines)


def keys_with_flags(heading: str) -> str:
    flags = {key: flag for flag, key in flag_keys().items()}
    fields = block_type(RunSettings.model_fields[heading]).model_fields
    rows = ([f"`{key}`", f"`{flags[heading, key]}`", default(f), meaning(f)] for key, f in fields.items())
    return table(f"### {heading}", ["Key", "Flag", "Default", "Meaning"], rows)


def page() -> str:
    signals = {name: block_type(field) for name, field in RewardSignals.model_fields.items()}
    heads = ", ".join(f"`{key}`" for key in NetworkSettings.model_fields if key not in EncoderSettings.model_fields)
    optional = ("self_play", "behavioral_cloning")
    sections = [
        INTRODUCTION,
        keys("## A behaviour", BehaviorSettings),
        keys_of_several("### hyperparameters", "Algorithms", TRAINERS),
        keys("### network_settings", NetworkSettings),
        keys("### network_settings.memory", MemorySettings),
        keys("### reward_signals", RewardSignals),
        keys_of_several("Each signal takes:", "Signals", signals),
        f"A signal's `network_settings` does not inherit from the policy's, and has no {heads}.\n",
        *(keys(f"### {key}", block_type(BehaviorSettings.model_fields[key])) for key in optional),
        keys("### agents\n\nFor `train` only. Each name or pattern takes:", AgentSettings),
        keys("## A run of learn", RunSettings),
        *map(keys_with_flags, ("env_settings", "engine_settings", "checkpoint_settings", "torch_settings")),
        "### environment_parameters\n\nEach name maps to a number, a sampler or a curriculum.\n",
        keys("A sampler:", SamplerSettings),
        keys_of_several("Its `sampler_parameters`:", "Samplers", SAMPLERS),
        keys("`curriculum:` is a list of lessons, each with:", Lesson),
        keys("A lesson's `completion_criteria`:", CompletionCriteria),
    ]
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
