"""The settings of a whole run of `learn`. The keys and defaults are those of ML-Agents."""

from typing import Annotated, Any, Literal, Self

from pydantic import SerializerFunctionWrapHandler, ValidationInfo, field_validator, model_serializer, model_validator

from gearstick.core import ConfigError
from gearstick.settings.behavior import BehaviorSettings
from gearstick.settings.document import merge
from gearstick.settings.fields import ANY_CASE, Block, Conflict, Integer, PathText, Real, Text, block, setting
from gearstick.settings.hyperparameters import TRAINERS
from gearstick.settings.parameters import LARGEST_SEED, Curriculum

BEHAVIOR_HEADINGS = {"behaviors", "default_settings"}
# Keys of checkpoint_settings, each with its advice.
DEPRECATED = {"load_model": "To go on with a run, use --resume", "train_model": "Leave it out"}
_LAST_PORT = 65535


class EnvSettings(Block):
    env_path: PathText | None = setting(None, "The built player to launch. Without one, wait for the Editor.")
    env_args: list[Text] | None = setting(None, "Further arguments for the player; as a flag, all that follows it.")
    base_port: Integer = setting(5005, "The first player's port; the others count up.", ge=1, le=_LAST_PORT)
    num_envs: Integer = setting(1, "Players to run at once.", ge=1)
    num_areas: Integer = setting(1, "Training areas in each player, if its scene replicates them.", ge=1, lt=2**31)
    seed: Integer = setting(-1, "Of the trainer and of Unity; -1 picks one.", ge=-1, le=LARGEST_SEED)
    timeout_wait: Integer = setting(60, "Seconds that Unity may take to connect, and a built player to answer.", ge=1)
    max_lifetime_restarts: Integer = setting(10, "Restarts of each player or the Editor; -1 is no limit.", ge=-1)
    restarts_rate_limit_n: Integer = setting(1, "Restarts of each player in one period; -1 is no limit.", ge=-1)
    restarts_rate_limit_period_s: Integer = setting(60, "That period, in seconds.", ge=0)
    editor_port: Integer = setting(5004, "The port in the Editor's project settings.", ge=1, le=_LAST_PORT)
    listen_address: Text | None = setting(None, "Listen here as well as on loopback. Nobody is authenticated.")
    image_layout: Annotated[Literal["auto", "hwc", "chw"], ANY_CASE] = setting(
        "auto", "The order of the values in uncompressed images, also of demos; auto goes by the package's version."
    )

    @model_validator(mode="after")
    def _check_players(self) -> Self:
        if self.num_envs > 1 and self.env_path is None:
            raise Conflict("there is only one Editor. Give a built player with --env, or leave this at 1", "num_envs")
        if self.base_port + self.num_envs - 1 > _LAST_PORT:
            raise Conflict(f"the players' ports would pass {_LAST_PORT}. Lower this", "base_port", "num_envs")
        return self


_INT32 = {"ge": -(2**31), "lt": 2**31}


class EngineSettings(Block):
    width: Integer = setting(84, "Width of the player's window.", **_INT32)
    height: Integer = setting(84, "Height of the player's window.", **_INT32)
    quality_level: Integer = setting(5, "Unity's quality level.", **_INT32)
    time_scale: Real = setting(20.0, "The game's speed: at least 1, and at most 100 in the Editor.", ge=0, le=1e30)
    target_frame_rate: Integer = setting(-1, "Unity's target frame rate; -1 is no cap.", **_INT32)
    capture_frame_rate: Integer = setting(60, "Unity's capture frame rate.", **_INT32)
    no_graphics: bool = setting(False, "Run players without graphics. Camera sensors then do not work.")
    no_graphics_monitor: bool = setting(False, "Only the first player has graphics.")


class CheckpointSettings(Block):
    run_id: Text = setting("ppo", "The run's folder, inside results_dir.", min_length=1)
    results_dir: PathText = setting("results", "The folder that holds the runs.")
    resume: bool = setting(False, "Go on from the last whole checkpoints and lessons, also of mlagents-learn.")
    force: bool = setting(False, "Replace the run in that folder.")
    initialize_from: PathText | None = setting(None, "The run_id of a run to take the first weights from.")
    inference: bool = setting(False, "Only act, until stopped. Use it with resume.")
    load_model: bool = setting(False, "Has no effect; use resume.")
    train_model: bool = setting(False, "Has no effect.")


class TorchSettings(Block):
    device: Text | None = setting(None, "cpu (if none is given), cuda, cuda:N or mps.")
    compile: bool = setting(True, "Without compiling, every step runs in plain PyTorch.")


class RunSettings(Block):
    default_settings: BehaviorSettings | None = setting(
        None, "Lies beneath every listed behaviour, and serves those that are not listed."
    )
    behaviors: dict[str, BehaviorSettings] = block("The settings of each behaviour, by its name in Unity.")
    environment_parameters: dict[str, Curriculum] = block("A number, a sampler or a curriculum for each name.")
    env_settings: EnvSettings = block("Which Unity to talk to, and how.")
    engine_settings: EngineSettings = block("How Unity runs.")
    checkpoint_settings: CheckpointSettings = block("Where the run is kept, and what it starts from.")
    torch_settings: TorchSettings = block("Where the networks compute.")
    debug: bool = setting(False, "Log more, and show the players' output.")

    @field_validator("behaviors", mode="before")
    @classmethod
    def _inherit(cls, behaviors: Any, info: ValidationInfo) -> Any:
        if "default_settings" not in info.data:  # It is wrong, and has its own error.
            return {}
        return {name: _over_default(own or {}, info.data["default_settings"]) for name, own in behaviors.items()}

    @model_validator(mode="after")
    def _name_lessons(self) -> Self:
        for name, parameter in self.environment_parameters.items():
            parameter.curriculum[0].name = parameter.curriculum[0].name or name
        return self

    @model_serializer(mode="wrap")
    def _list_active_signals(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A null signal says something only where it would otherwise be inherited."""
        values = dump(self)
        for behavior in values["behaviors"].values() if self.default_settings is None else ():
            behavior["reward_signals"] = {name: each for name, each in behavior["reward_signals"].items() if each}
        return values

    def every_behavior(self) -> list[BehaviorSettings]:
        """Those that are listed, and the default."""
        return [each for each in (self.default_settings, *self.behaviors.values()) if each is not None]

    def behavior(self, name: str) -> BehaviorSettings:
        """The settings of a behaviour that Unity has reported."""
        if (settings := self.behaviors.get(name, self.default_settings)) is None:
            listed = ", ".join(map(repr, self.behaviors)) or "none"
            raise ConfigError(
                f"Unity has the behaviour {name!r}, but the config lists {listed}. Add it under `behaviors`, "
                "add `default_settings`, or change the Behavior Name in Unity."
            )
        return settings


def _over_default(own: dict[str, Any], default: BehaviorSettings | None) -> dict[str, Any]:
    """A behaviour inherits all of the completed default block, as in ML-Agents."""
    if default is None:
        return own
    inherited = default.model_dump(mode="json")
    trainer = str(own.get("trainer_type", default.trainer_type)).strip().lower()
    if trainer != default.trainer_type and trainer in TRAINERS:
        # Another algorithm has its own defaults, and takes only the written hyperparameters that it knows.
        written = default.model_dump(mode="json", exclude_unset=True).get("hyperparameters", {})
        inherited["hyperparameters"] = {key: written[key] for key in written if key in TRAINERS[trainer].model_fields}
        if default.network_settings.continuous_head == default.hyperparameters.default_head:
            del inherited["network_settings"]["continuous_head"]
    return merge(inherited, own)
