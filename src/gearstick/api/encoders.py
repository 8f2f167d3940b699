"""From the setting `encoder` to its class. A name that came with a run is imported only on trust."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

from torch import nn

from gearstick.api.env_arguments import NOT_STORED, given_arguments, needing_trust, storable
from gearstick.core import ConfigError, GearstickError
from gearstick.core.signatures import CHECKPOINT_JSON, is_ours
from gearstick.envs.names import import_place, reference
from gearstick.settings import BehaviorSettings, Overrides
from gearstick.settings.networks import EncoderClass, parse_encoder
from gearstick.storage.agents import checkpoint_folder
from gearstick.storage.checkpoints import Checkpoint
from gearstick.storage.layouts import CHECKPOINTS
from gearstick.storage.recognition import manifest_of, run_holding
from gearstick.storage.series import numbered_checkpoints

_ENCODER, _ARGS = ("network_settings", "encoder"), ("network_settings", "encoder_args")


def with_encoder(overrides: Overrides, stored: BehaviorSettings | None, folder: Path, *, trust: bool) -> Overrides:
    """The settings of `train` or `clone`, with the encoder's class in the place of its name.

    `stored` are those of the run in `folder` that it goes on from. They supply what `overrides` leave out.
    """
    written, earlier = overrides.document.block("network_settings"), stored and stored.network_settings
    if "encoder" in written:
        encoder, is_theirs = overrides.get("network_settings.encoder"), _run_of(overrides, *_ENCODER) is not None
    else:
        encoder, is_theirs = earlier and earlier.encoder, True
    if not encoder:
        return overrides
    if is_theirs and not trust:
        _refuse_name(encoder, "Or name it yourself, in the setting network_settings.encoder.")

    given = written.get("encoder_args") or {}
    kept = _stored_args(stored, given) if stored and written.get("encoder_args", {}) is not None else {}
    fix = "in the setting network_settings.encoder_args"
    _refuse_missing(kept | given, fix)
    if not trust:
        # An agent in memory has the class, and has passed this test already.
        if earlier and not isinstance(earlier.encoder, EncoderClass):
            folder = checkpoint_folder(folder)
            _refuse_arguments(kept, run_holding(folder) or folder, fix)
        for name, value in given.items():
            if run := _run_of(overrides, *_ARGS, name):
                _refuse_arguments({name: value}, run, fix)

    encoder, args = _bound(encoder, kept | given)
    # By default an encoder gets what the environment gave, as a pretrained one expects.
    normalize = overrides.get("network_settings.normalize", bool(earlier and earlier.encoder and earlier.normalize))
    values = written | {"encoder": encoder, "encoder_args": args, "normalize": normalize}
    document = replace(overrides.document, values=overrides.document.values | {"network_settings": values})
    return replace(overrides, document=document)


def bind_saved(checkpoint: Checkpoint, folder: Path, *, encoder: Any, encoder_args: Any, trust: bool) -> None:
    """Give the behaviours of a `checkpoint` that was read from `folder` the class of their encoder."""
    given = given_arguments("encoder_args", encoder_args)
    saved = [each for each in checkpoint.behaviors.values() if each.settings.network_settings.encoder]
    if not saved and (encoder is not None or given):
        raise ConfigError(f"The agent in {folder} has no encoder of its own. Leave out `encoder=` and its arguments.")
    for each in saved:
        network, kept = each.settings.network_settings, _stored_args(each.settings, given)
        if encoder is None and not trust:
            _refuse_name(network.encoder, "Or name it yourself (`encoder=`).")
        _refuse_missing(kept, "(`encoder_args=`)")
        if not trust:
            _refuse_arguments(kept, folder, "(`encoder_args=`)")
        network.encoder, network.encoder_args = _bound(network.encoder if encoder is None else encoder, kept | given)


def _run_of(overrides: Overrides, *path: str) -> Path | None:
    """The folder of the file that gave the value at `path`, if a run wrote that file or holds it."""
    file = overrides.file_of(*path)
    if file is None:
        return None
    folder = file.parent
    is_run = (
        manifest_of(folder).command or numbered_checkpoints(folder / CHECKPOINTS) or is_ours(folder / CHECKPOINT_JSON)
    )
    return folder if is_run or is_ours(file) else None


def _stored_args(settings: BehaviorSettings, given: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are not `given` anew."""
    network = settings.network_settings
    held = network.encoder.unstored_args if isinstance(network.encoder, EncoderClass) else {}
    return {name: value for name, value in ((network.encoder_args or {}) | held).items() if name not in given}


def _refuse_name(encoder: Any, otherwise: str) -> None:
    if isinstance(encoder, str):
        raise ConfigError(
            f"The run's encoder is the code {encoder!r:.300}, which has not been imported. "
            f"If you trust the run, say so (`trust=True`). {otherwise}"
        )


def _refuse_missing(args: Mapping[str, Any], where: str) -> None:
    if missing := [name for name, value in args.items() if isinstance(value, str) and value == NOT_STORED]:
        raise ConfigError(
            "The run could not store these arguments of its encoder, which were too large or not plain data: "
            f"{', '.join(missing)}. Give them again {where}."
        )


def _refuse_arguments(args: Mapping[str, Any], folder: Path, where: str) -> None:
    if risky := needing_trust(args, folder):
        raise ConfigError(
            f"These stored arguments of the encoder could name files or code, and have not been used: "
            f"{', '.join(risky)}. If you trust the run, say so (`trust=True`). Or give them yourself {where}."
        )


def _bound(encoder: Any, args: Mapping[str, Any]) -> tuple[EncoderClass, dict[str, Any] | None]:
    """The class, under the name by which a later process finds it, and the arguments as a run stores them."""
    try:
        encoder = parse_encoder(encoder)
    except ConfigError as error:
        raise ConfigError(f"encoder: {error}.") from None
    kind = _imported(encoder) if isinstance(encoder, str) else encoder.kind
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise ConfigError(f"The encoder {encoder!s:.300} is not a subclass of torch.nn.Module. Name one that is.")
    stored = storable(args)
    unstored = {name: args[name] for name, value in (stored or {}).items() if value == NOT_STORED}
    return EncoderClass(reference(kind) or str(encoder), kind, unstored), stored


def _imported(name: str) -> Any:
    place, _, attribute = name.rpartition(":")
    try:
        module = import_place(place)
    except GearstickError as error:
        raise ConfigError(f"Cannot import the encoder {name!r:.300}. {error} If it has moved, name it anew.") from None
    except Exception as error:
        raise ConfigError(f"Importing the encoder {name!r:.300} raised {error!r:.500}. Correct {place}.") from error
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        found = [key for key, x in vars(module).items() if isinstance(x, type) and issubclass(x, nn.Module)]
        others = f" It has {', '.join(found[:8])}." if found else ""
        raise ConfigError(
            f"{place} defines no encoder {attribute!r:.100}.{others} Name the class where it is now, or pass it."
        ) from None
