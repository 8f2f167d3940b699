"""Writes settings.md from the settings model and the tuned defaults: `python docs/generate_settings.py`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml
from pydantic.fields import FieldInfo

from gearstick.algorithms import find_algorithm
from gearstick.api.defaults import DEFAULT_STEPS
from gearstick.core import ActionSpec, BehaviorSpec, ObservationSpec
from gearstick.rewards.defaults import signal_defaults
from gearstick.settings import TRAINERS, BehaviorSettings, RewardSignals, RunSettings, read_overrides
from gearstick.settings.behavior import AgentSettings
from gearstick.settings.command_line import flag_keys
from gearstick.settings.document import MAX_DEPTH, MAX_VALUES
from gearstick.settings.fields import MAX_DIGITS, MAX_PATH, Block, block_type
from gearstick.settings.networks import EncoderSettings, MemorySettings, NetworkSettings
from gearstick.settings.parameters import SAMPLERS, CompletionCriteria, Lesson, SamplerSettings
from gearstick.settings.run_checks import MAX_BEHAVIORS
from gearstick.settings.yaml_file import MAX_BYTES, MAX_CHARACTERS, MAX_KEY
from gearstick.training.self_play import self_play_defaults

PAGE = Path(__file__).with_name("settings.md")

INTRODUCTION = f"""\
# Settings

<!-- Written by generate_settings.py from the settings model. Change the model, then run that script. -->

`train` and `learn` share one vocabulary, that of ML-Agents with some keys added. The defaults beside each key are
those of `learn`. `train` lays [its own tuned defaults](#the-tuned-defaults-of-train) over them, and writes what it
used to the run's `settings.yaml`.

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
- A wrong value or an unknown key is refused before any environment is opened. In `train` and `clone`, a conflict \
between keys or a missing key is found afterwards, when the tuned defaults are known.

## --set

The value is YAML, as in `--set network_settings.memory={{}}`. But a path or a name is taken as typed, with any \
quotes or `#` in it. To unset one, give nothing or `null`: `--set init_path=`.

The values under `env_kwargs` and `eval_env_kwargs` are [read by their spelling](runs.md#arguments-for-the-environment).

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

TUNED = """\
## The tuned defaults of train

They follow the algorithm, the budget (`steps`) and the spaces. A key that is not listed keeps the \
default above. A reward signal, `behavioral_cloning` or `self_play` gets its values only if you turn it on. \
`batch_size`, `buffer_size` and `sequence_length` move to fit whichever of them you set. A resumed run keeps the \
settings that it has stored, and `clone` from a Unity recording takes the defaults above.
"""
BUDGETS = {"20k steps": 20_000, "200k": 200_000, "2M": 2_000_000, "20M": 20_000_000}
SMALL = BehaviorSpec((ObservationSpec((8,)),), ActionSpec(2, (3,)))
SPACES = {
    "Small": SMALL,
    "A grid of 3 × 10 × 10": BehaviorSpec((ObservationSpec((3, 10, 10)),), SMALL.action_spec),
    "An image of 3 × 84 × 84": BehaviorSpec((ObservationSpec((3, 84, 84)),), SMALL.action_spec),
    "600 choices and 4 values": BehaviorSpec(SMALL.observation_specs, ActionSpec(4, (600,))),
    "A vector of 80, and 40 choices": BehaviorSpec((ObservationSpec((80,)),), ActionSpec(0, (40,))),
}


def as_yaml(value: Any) -> str:
    return f"`{yaml.safe_dump([value], default_flow_style=True).strip()[1:-1]}`"


def default(field: FieldInfo) -> str:
    if isinstance(field.json_schema_extra, dict):
        return str(field.json_schema_extra["rule"])
    if field.default_factory:
        return ""
    if field.is_required():
        return "required"
    return as_yaml(field.default)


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


def dotted(block: dict[str, Any], heading: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in block.items():
        if isinstance(value, dict):
            yield from dotted(value, f"{heading}{key}.")
        else:
            yield heading + key, value


def tuned(name: str, spec: BehaviorSpec, steps: int) -> dict[str, Any]:
    """By dotted key, with every optional block turned on."""
    algorithm = find_algorithm(name)
    defaults = algorithm.tuned_defaults(spec, steps)
    everything = {"reward_signals": {signal: {} for signal in RewardSignals.model_fields}, "behavioral_cloning": {}}
    optional = signal_defaults(read_overrides(everything), defaults, steps) | {"self_play": self_play_defaults(steps)}
    return {"envs": algorithm.default_copies(steps)} | dict(dotted(defaults)) | dict(dotted(optional))


def tuned_table(title: str, cases: dict[str, tuple[BehaviorSpec, int]], wanted: set[tuple[str, str]]) -> str:
    """A column for each case, and a row for the `wanted` algorithms and keys. Algorithms that agree share a row."""
    rows: dict[str, dict[tuple[str, ...], list[str]]] = {}
    for name, key in sorted(wanted, key=lambda pair: list(TRAINERS).index(pair[0])):
        values = tuple(as_yaml(tuned(name, *case)[key]) for case in cases.values())
        rows.setdefault(key, {}).setdefault(values, []).append(name)
    lines = (
        [f"`{key}`", "all" if len(names) == len(TRAINERS) else ", ".join(names), *values]
        for key in sorted(rows)
        for values, names in rows[key].items()
    )
    return table(title, ["Key", "Algorithms", *cases], lines)


def varying(cases: dict[str, tuple[BehaviorSpec, int]]) -> set[tuple[str, str]]:
    """The algorithms and keys whose values differ between the cases."""
    return {
        (name, key)
        for name in TRAINERS
        for case in cases.values()
        for key, _ in tuned(name, *case).items() - tuned(name, SMALL, DEFAULT_STEPS).items()
    }


def tuned_tables() -> list[str]:
    budgets = {title: (SMALL, steps) for title, steps in BUDGETS.items()}
    spaces = {title: (spec, DEFAULT_STEPS) for title, spec in SPACES.items()}
    every_key = {(name, key) for name in TRAINERS for key in tuned(name, SMALL, DEFAULT_STEPS)}
    by_budget, by_spaces = varying(budgets), varying(spaces)
    small = (
        "Small is 8 observed values, and an action of 3 choices and 2 values. Each other column changes one of the two"
    )
    return [
        tuned_table("### Fixed", {"Default": (SMALL, DEFAULT_STEPS)}, every_key - by_budget - by_spaces),
        tuned_table("### Following the budget\n\nFor the small spaces of the next table:", budgets, by_budget),
        tuned_table(f"### Following the spaces\n\n{small}. At {DEFAULT_STEPS:,} steps:", spaces, by_spaces),
    ]


def page() -> str:
    signals = {name: block_type(field) for name, field in RewardSignals.model_fields.items()}
    heads = ", ".join(f"`{key}`" for key in NetworkSettings.model_fields if key not in EncoderSettings.model_fields)
    optional = ("self_play", "behavioral_cloning", "advice")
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
        TUNED,
        *tuned_tables(),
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
