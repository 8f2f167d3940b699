"""The settings of one behaviour. The defaults are those of ML-Agents."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, SerializeAsAny, ValidationInfo, field_validator, model_validator

from gearstick.settings.advice import AdviceSettings
from gearstick.settings.fields import (
    ANY_CASE,
    Block,
    Conflict,
    Integer,
    PathText,
    Real,
    Text,
    block,
    derived,
    describe,
    setting,
)
from gearstick.settings.hyperparameters import TRAINERS, Hyperparameters
from gearstick.settings.networks import NetworkSettings, Reading
from gearstick.settings.rewards import RewardSignals

DEFAULT_ALGORITHM = "ppo"


class BehavioralCloningSettings(Block):
    demo_path: PathText = setting(..., "A .demo file, or a folder of them.")
    strength: Real = setting(1.0, "Cloning's learning rate, as a multiple of the trainer's.", ge=0)
    steps: Integer = setting(0, "That rate falls to zero over this many steps; 0 keeps it constant.", ge=0)
    batch_size: Integer | None = setting(None, "Samples in one cloning step; null or 0: the trainer's.", ge=0)
    num_epoch: Integer | None = setting(None, "Passes over the demonstrations; null or 0 means 3.", ge=0)
    samples_per_update: Integer = setting(0, "Most samples in one pass; 0 means all.", ge=0)
    interval: Integer | None = setting(
        None, "With replay: the algorithm's gradient steps for each round of cloning; null is 1.", ge=1
    )


class SelfPlaySettings(Block):
    save_steps: Integer = setting(20000, "The learner's steps between snapshots.", ge=1)
    team_change: Integer = derived(100000, "5 × save_steps", "The learner's steps before the next team learns.", ge=1)
    swap_steps: Integer = setting(2000, "The opponent's steps before it is swapped.", ge=1)
    window: Integer = setting(10, "Snapshots kept as opponents.", ge=1)
    play_against_latest_model_ratio: Real = setting(0.5, "Chance that a swap picks the current policy.", ge=0, le=1)
    reset_on_team_change: bool = setting(True, "Abandon every episode at a team change, rather than hand it over.")
    initial_elo: Real = setting(1200.0, "Rating at the start.")

    @model_validator(mode="after")
    def _follow_save_steps(self) -> Self:
        if "team_change" not in self.model_fields_set:
            self.team_change = 5 * self.save_steps
        return self


class AgentSettings(Block):
    behavior: Text | None = setting(None, "Its policy; by default agents with equal spaces share one.", min_length=1)
    team: Integer | None = setting(None, "Its team; with self_play, by default that of its namesakes.", ge=0)
    group: Integer | None = setting(None, "Its group in POCA and MADDPG; by default 1. 0 is none.", ge=0, lt=2**16)


EVALUATION_KEYS = ("eval_env", "eval_env_kwargs", "eval_every", "eval_episodes", "eval_max_steps")
# The keys that `learn` refuses, each with its advice.
TRAIN_ONLY = {
    "agents": "Unity names its own behaviours, teams and groups. Remove this",
    "observations": "Unity says what each of its observations is. Remove this",
    "seed": "`learn` has one seed for all behaviours. Move this under env_settings",
    "envs": "`learn` runs as many players as env_settings.num_envs says. Remove this",
    "env": "`learn` runs the build that env_settings.env_path names. Remove this",
    "env_kwargs": "A player takes env_settings.env_args and environment_parameters. Remove this",
    "advice": "Only `train` takes advice. Remove this, or record demonstrations for behavioral_cloning",
    **dict.fromkeys(EVALUATION_KEYS, "Only `train` evaluates as it goes. Remove this"),
}


def _check_algorithm(name: str) -> str:
    if name not in TRAINERS:
        raise ValueError(f"expected one of {', '.join(TRAINERS)}, but got {describe(name)}")
    return name


class BehaviorSettings(Block):
    trainer_type: Annotated[str, ANY_CASE, AfterValidator(_check_algorithm)] = setting(
        DEFAULT_ALGORITHM, f"The algorithm: {', '.join(TRAINERS)}."
    )
    hyperparameters: SerializeAsAny[Hyperparameters] = block("The algorithm's own settings.")
    network_settings: NetworkSettings = block("The actor's and critic's networks.")
    reward_signals: RewardSignals = block("What is rewarded; extrinsic alone unless any are listed.")
    max_steps: Integer = setting(500000, "Agent steps to train for, and the length of schedules.", ge=1)
    target_return: Real | None = setting(None, "Stop once the mean return of recent episodes reaches this.")
    time_horizon: Integer | None = setting(
        64, "Cut an agent's trajectory and bootstrap after this many steps; null never cuts.", ge=1
    )
    summary_freq: Integer = setting(50000, "Steps between reports of statistics.", ge=1)
    checkpoint_interval: Integer = setting(500000, "Steps between checkpoints.", ge=1)
    keep_checkpoints: Integer = setting(5, "Numbered checkpoints to keep; 0 or less keeps all.")
    even_checkpoints: bool = setting(False, "Set checkpoint_interval to max_steps / keep_checkpoints.")
    init_path: PathText | None = setting(None, "A checkpoint to take the first weights from; for `train`, as `init`.")
    threaded: bool = setting(False, "Learn in the background while the environments keep stepping.")
    self_play: SelfPlaySettings | None = setting(None, "Play against earlier copies; `{}` takes its defaults.")
    agents: dict[str, AgentSettings] | None = setting(
        None, "PettingZoo's agents, by name or by a pattern such as red_*. Later entries win."
    )
    observations: dict[str, Reading] | None = setting(
        None,
        "For `train` only, by the names in `gearstick check`: `vector`, `image`, or a Sequence's greatest length.",
    )
    seed: Integer | None = setting(None, "For `train` only: the run's seed. `learn` has env_settings.seed.", ge=0)
    envs: Integer | None = setting(None, "For `train` only: copies of the environment; null lets it choose.", ge=1)
    env: Text | None = setting(None, "For `train` only: the environment that these are for. Another gets a warning.")
    env_kwargs: dict[str, Any] | None = setting(None, "For `train` only: the environment's arguments.")
    eval_env: Text | None = setting(None, "For `train` only: a held-out environment; null is the one in training.")
    eval_env_kwargs: dict[str, Any] | None = setting(
        None, "For `train` only: the arguments of eval_env. Without one, they are laid over env_kwargs."
    )
    eval_every: Integer | None = setting(
        None, "For `train` only: steps between evaluations; 0 is never. With another eval_ key, max_steps / 20.", ge=0
    )
    eval_episodes: Integer | None = setting(None, "For `train` only: episodes in an evaluation; null is 20.", ge=1)
    eval_max_steps: Integer | None = setting(
        None, "For `train` only: an evaluation cuts an episode after this many steps; null is 10,000.", ge=1
    )
    behavioral_cloning: BehavioralCloningSettings | None = setting(None, "Also imitate demonstrations.")
    advice: AdviceSettings | None = setting(
        None, "For `train` only: learning from an adviser, and from a person who takes over; null takes its defaults."
    )

    @field_validator("hyperparameters", mode="before")
    @classmethod
    def _choose_hyperparameters(cls, values: Any, info: ValidationInfo) -> Hyperparameters:
        if "trainer_type" not in info.data:  # It is wrong, and has its own error.
            return Hyperparameters()
        return TRAINERS[info.data["trainer_type"]].model_validate(values)

    @model_validator(mode="after")
    def _choose_head(self) -> Self:
        if "continuous_head" not in self.network_settings.model_fields_set:
            head = {"continuous_head": self.hyperparameters.default_head}
            self.network_settings = self.network_settings.model_copy(update=head)
        return self

    @model_validator(mode="after")
    def _space_checkpoints(self) -> Self:
        if self.even_checkpoints:
            if self.keep_checkpoints < 1:
                raise Conflict(
                    "even_checkpoints divides max_steps by keep_checkpoints. Set that to 1 or more",
                    "keep_checkpoints",
                    "even_checkpoints",
                )
            self.checkpoint_interval = max(1, self.max_steps // self.keep_checkpoints)
        return self

    @model_validator(mode="after")
    def _check_sequence_length(self) -> Self:
        memory, batch_size = self.network_settings.memory, self.hyperparameters.batch_size
        if memory and memory.sequence_length > batch_size:
            raise Conflict(
                f"sequence_length ({memory.sequence_length}) is larger than batch_size ({batch_size}), "
                "so no sequence fits in a batch. Lower sequence_length or raise batch_size",
                "network_settings.memory.sequence_length",
                "hyperparameters.batch_size",
            )
        return self
