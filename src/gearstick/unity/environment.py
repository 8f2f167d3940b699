"""One Unity process, stepped by the user's own script."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal
from uuid import UUID

import numpy as np

from gearstick.core import ActionTuple, BehaviorSpec
from gearstick.settings.run import EngineSettings, EnvSettings
from gearstick.unity.base_env import BaseEnv, BehaviorMapping
from gearstick.unity.connection import State, UnityOutput
from gearstick.unity.errors import UnityActionException, UnityEnvironmentException
from gearstick.unity.options import PlayerOptions
from gearstick.unity.records import RecordDecoder, Records
from gearstick.unity.replies import PROTOCOL_VERSION, check_actions
from gearstick.unity.session import Session
from gearstick.unity.side_channel import IncomingMessage, SideChannel, split_frames, take_frames
from gearstick.unity.steps import DecisionSteps, TerminalSteps

logger = logging.getLogger(__name__)


class _NoDecisionRequested(UnityActionException, IndexError):
    """Scripts written for ML-Agents catch this one as an IndexError."""


class UnityEnvironment(Session, BaseEnv):
    """Launches the build at `file_name`, or without one waits for Play to be pressed in the Editor.

    It listens on port `base_port + worker_id` of loopback, and of `listen_address` if given. `image_layout`
    overrides the order in which uncompressed images are read, which otherwise follows the package's version.
    """

    API_VERSION = PROTOCOL_VERSION
    DEFAULT_EDITOR_PORT = EnvSettings.model_fields["editor_port"].default
    BASE_ENVIRONMENT_PORT = EnvSettings.model_fields["base_port"].default

    def __init__(
        self,
        file_name: str | os.PathLike[str] | None = None,
        worker_id: int = 0,
        base_port: int | None = None,
        seed: int = 0,
        no_graphics: bool = False,
        no_graphics_monitor: bool = False,
        timeout_wait: float = 60,
        additional_args: Sequence[str] | None = None,
        side_channels: Sequence[SideChannel] | None = None,
        log_folder: str | os.PathLike[str] | None = None,
        num_areas: int = 1,
        *,
        listen_address: str | None = None,
        image_layout: Literal["auto", "hwc", "chw"] = "auto",
    ) -> None:
        self._channels = {channel.channel_id.bytes_le: channel for channel in side_channels or ()}
        if len(self._channels) != len(side_channels or ()):
            raise UnityEnvironmentException("Two side channels have the same id. Give each its own.")
        # Not validated as a config file is, since a script may give any seed, a Path, or half a second.
        env = EnvSettings.model_construct(
            env_path=file_name,
            env_args=additional_args,
            base_port=self.BASE_ENVIRONMENT_PORT if base_port is None else base_port,
            editor_port=self.DEFAULT_EDITOR_PORT if base_port is None else base_port,
            num_areas=num_areas,
            seed=seed - worker_id,  # so that this worker gets `seed` itself
            timeout_wait=timeout_wait,
            listen_address=listen_address,
            image_layout=image_layout,
        )
        engine = EngineSettings.model_construct(no_graphics=no_graphics, no_graphics_monitor=no_graphics_monitor)
        self._decoders: dict[str, RecordDecoder] = {}
        self._steps: dict[str, tuple[DecisionSteps, TerminalSteps]] = {}
        self._actions: dict[str, ActionTuple] = {}
        self._unknown_channels: set[bytes] = set()
        self._step_completed = True
        super().__init__(PlayerOptions(env, engine, log_folder, first_worker=worker_id))
        (self._connection,) = self._connections.values()
        try:
            self._wait()
        except BaseException:
            self.close()
            raise

    @property
    def behavior_specs(self) -> Mapping[str, BehaviorSpec]:
        """The behaviours seen so far, by names such as "Walker?team=0". Empty until the first reset."""
        return BehaviorMapping({name: decoder.spec for name, decoder in self._decoders.items()})

    @property
    def academy_capabilities(self) -> Any:
        """What the game's package supports, as flags such as `hybridActions`."""
        return self._connection.capabilities

    @property
    def side_channels(self) -> list[SideChannel]:
        return list(self._channels.values())

    def reset(self) -> None:
        """Restart every episode, and run until some agent has something to report."""
        self._require_open()
        if not self._connection.waiting:  # the last step was interrupted
            self._dispatch(self._wait().side_channel)
        self._take_frames()
        self._connection.reset()
        self._receive()

    def step(self) -> None:
        """Send the actions, zeros where none were set, and run until some agent has something to report."""
        self._require_open()
        if self._connection.state is State.CONNECTED:  # as in ML-Agents, the first step is a reset
            self.reset()
            return
        if not self._step_completed:
            raise UnityEnvironmentException("The last step failed or was interrupted. Call reset() first.")
        actions = {name: self._pending_actions(name) for name in self._steps}
        self._take_frames()
        self._connection.step(actions)
        self._receive()

    def get_steps(self, behavior_name: str) -> tuple[DecisionSteps, TerminalSteps]:
        """The agents that need actions, and those whose episodes have ended. An agent can be in both."""
        spec = self._spec(behavior_name)
        return self._steps.get(behavior_name) or (DecisionSteps.empty(spec), TerminalSteps.empty(spec))

    def set_actions(self, behavior_name: str, action: ActionTuple) -> None:
        """Set the actions of all deciding agents, in the order of their `DecisionSteps`."""
        self._set_rows(behavior_name, slice(None), len(self.get_steps(behavior_name)[0]), action)

    def set_action_for_agent(self, behavior_name: str, agent_id: int, action: ActionTuple) -> None:
        """Set one agent's action, given as a single row."""
        row = self.get_steps(behavior_name)[0].agent_id_to_index.get(agent_id)
        if row is None:
            raise _NoDecisionRequested(f"Agent {agent_id} of {behavior_name!r} has not asked for a decision this step.")
        self._set_rows(behavior_name, slice(row, row + 1), 1, action)

    def _require_open(self) -> None:
        if not self._shut_down.alive:
            raise UnityEnvironmentException("This UnityEnvironment is closed. Make a new one.")

    def _spec(self, name: str) -> BehaviorSpec:
        if name not in self._decoders:
            known = f"Use one of {list(self._decoders)}." if self._decoders else "Call reset() first."
            raise UnityActionException(f"There is no behaviour {name!r}. {known}")
        return self._decoders[name].spec

    def _pending_actions(self, name: str) -> ActionTuple:
        if name not in self._actions:
            self._actions[name] = self._spec(name).action_spec.empty_action(len(self.get_steps(name)[0]))
        return self._actions[name]

    def _set_rows(self, name: str, rows: slice, agents: int, action: ActionTuple) -> None:
        spec = self._spec(name).action_spec
        if not isinstance(action, ActionTuple):
            raise UnityActionException(f"Behaviour {name!r} needs an ActionTuple, not {type(action).__name__}.")
        check_actions(name, spec, agents, action)
        pending = self._pending_actions(name)
        if spec.continuous_size:
            pending.continuous[rows] = action.continuous
        if spec.discrete_size:
            pending.discrete[rows] = action.discrete

    def _take_frames(self) -> None:
        frames = self._connection.outgoing = take_frames(self._channels.values())
        if frames:
            self._check_time_scale(frames)

    def _wait(self) -> UnityOutput:
        output = self._next_output(math.inf)
        assert output is not None
        return output

    def _receive(self) -> None:
        self._steps, self._actions, self._step_completed = {}, {}, False
        output = self._wait()
        for name, records in output.records.items():
            if name not in self._decoders:
                self._decoders[name] = self._connection.decoder(name, records[0], name=name, png_dtype="float32")
            self._steps[name] = _split(self._decoders[name].decode(records), self._spec(name))
        self._step_completed = True
        self._dispatch(output.side_channel)

    def _dispatch(self, side_channel: bytes) -> None:
        """Hand each of Unity's side-channel messages to its channel."""
        for channel, payload in split_frames(side_channel):
            if channel in self._channels:
                self._channels[channel].on_message_received(IncomingMessage(payload))
            elif channel not in self._unknown_channels:
                self._unknown_channels.add(channel)
                logger.warning("Skipping Unity's messages on side channel %s.", UUID(bytes_le=channel))


def _split(records: Records, spec: BehaviorSpec) -> tuple[DecisionSteps, TerminalSteps]:
    (deciding,), (ended,) = (~records.done).nonzero(), records.done.nonzero()
    layout, masks = spec.layout, None
    if layout.branches and len(deciding):
        flat = records.forbidden
        flat = np.zeros((len(deciding), layout.choice_count), bool) if flat is None else flat[deciding]
        masks = np.split(flat, layout.starts[1:], axis=1)
    decisions = DecisionSteps(action_mask=masks, **_common_fields(records, deciding))
    endings = TerminalSteps(interrupted=records.max_step_reached[ended], **_common_fields(records, ended))
    return decisions, endings


def _common_fields(records: Records, rows: np.ndarray) -> dict[str, Any]:
    fields = {name: getattr(records, name)[rows] for name in ("reward", "agent_id", "group_id", "group_reward")}
    return fields | {"obs": [sensor[rows] for sensor in records.obs]}
