"""A Unity game with one agent, as a Gymnasium environment."""

import copy
import logging
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from gearstick.core import ActionTuple
from gearstick.unity.base_env import BaseEnv
from gearstick.unity.gym_spaces import Actions, UnityGymException
from gearstick.unity.steps import DecisionSteps, TerminalSteps

logger = logging.getLogger(__name__)

_FOR_SEVERAL = "For several, use UnityParallelEnv or UnityAECEnv."


class UnityToGymWrapper(gym.Env):
    """Closing it closes `unity_env`.

    The observation is the first image, or else all vector sensors joined. With `allow_multiple_obs` it is a tuple:
    the images, any buffer sensors, and the joined vectors. `uint8_visual` gives images as 0..255, and
    `flatten_branched` makes one `Discrete` of all branches.
    """

    game_over: bool
    _legal: np.ndarray

    def __init__(
        self,
        unity_env: BaseEnv,
        uint8_visual: bool = False,
        flatten_branched: bool = False,
        allow_multiple_obs: bool = False,
        action_space_seed: int | None = None,
    ) -> None:
        self._env, self._owns_game = unity_env, True
        self.uint8_visual, self._multiple = uint8_visual, allow_multiple_obs
        unity_env.reset()  # Unity describes a behaviour only when its first agent reports.
        while not unity_env.behavior_specs:
            unity_env.step()
        if len(unity_env.behavior_specs) > 1:
            raise UnityGymException(
                f"UnityToGymWrapper takes one behaviour, but the game has {list(unity_env.behavior_specs)}. "
                + _FOR_SEVERAL
            )
        ((self.name, self.group_spec),) = unity_env.behavior_specs.items()

        self._actions = Actions(self.name, self.group_spec, flatten=flatten_branched)
        self.action_space = self._actions.space
        self.action_space.seed(action_space_seed)
        self.action_size = self.group_spec.action_spec.continuous_size + self.group_spec.action_spec.discrete_size
        if flatten_branched and self.group_spec.action_spec.is_continuous():
            logger.warning("flatten_branched has no effect, because %r has no discrete branches.", self.name)

        shapes = [sensor.shape for sensor in self.group_spec.observation_specs]
        self._vectors, self._buffers, self._images = (
            [index for index, shape in enumerate(shapes) if len(shape) == rank and all(shape)] for rank in (1, 2, 3)
        )
        self.observation_space = self._observation_space(shapes)

        self.visual_obs: np.ndarray | None = None  # the first image of the latest observation
        self.render_mode = "rgb_array" if self._images else None
        self.metadata = {"render_modes": ["rgb_array"] if self._images else [], "render_fps": 30}
        # Unity is seeded only as it starts, which Gymnasium learns from here. A lambda stays whole when it is copied.
        self.spec = EnvSpec("UnityToGymWrapper", lambda **_: self._borrowed(), nondeterministic=True)
        self._begin()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """`seed` does not reach the game. Give that one to `UnityEnvironment`."""
        super().reset(seed=seed)
        self._env.reset()
        return self._begin()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """`info["step"]` is the agent's `DecisionSteps` or `TerminalSteps`."""
        if self.game_over:
            raise UnityGymException("The episode has ended. Call reset() before the next step.")
        values, choices = self._actions.read(action, self._legal)
        self._env.set_actions(self.name, ActionTuple(values[None], [choices]))
        decisions, endings = self._advance()
        while not (decisions or endings):
            decisions, endings = self._advance()
        if not endings:
            return self._observe(decisions), float(decisions.reward[0]), False, False, self._decision_info(decisions)
        self.game_over, truncated = True, bool(endings.interrupted[0])
        self._legal = np.ones_like(self._legal)  # Unity sends no mask with an ending.
        info = self._actions.info(self._legal) | {"step": endings}
        return self._observe(endings), float(endings.reward[0]), not truncated, truncated, info

    def action_masks(self) -> np.ndarray:
        """The mask of `info`, as the one row of bools that sb3-contrib asks for."""
        return self._actions.flat_mask(self._legal).copy()

    def render(self) -> Any:
        """The latest image as (height, width, 3) uint8, or None if the agent has no camera."""
        if self.visual_obs is None:
            return None
        image = self.visual_obs if self.uint8_visual else _as_bytes(self.visual_obs)
        newest = image[-3:] if len(image) % 3 == 0 else image[-1:].repeat(3, axis=0)  # of stacked frames
        return newest.transpose(1, 2, 0).copy()

    def close(self) -> None:
        if self._owns_game:
            self._env.close()

    def _borrowed(self) -> "UnityToGymWrapper":
        """What `spec.make()` gives. A running game cannot be duplicated, so it plays this one, and leaves it open."""
        other = copy.copy(self)
        other._owns_game = False
        return other

    def _observation_space(self, shapes: list[tuple[int, ...]]) -> spaces.Space:
        brightest, dtype = (255, np.uint8) if self.uint8_visual else (1, np.float32)
        parts = [spaces.Box(0, brightest, shapes[index], dtype) for index in self._images]
        parts += [spaces.Box(-np.inf, np.inf, shapes[index], np.float32) for index in self._buffers]
        if self._vectors:
            parts.append(spaces.Box(-np.inf, np.inf, (sum(shapes[index][0] for index in self._vectors),), np.float32))
        if not parts:
            raise UnityGymException(f"Behaviour {self.name!r} observes nothing. Give its agent a sensor.")
        if self.uint8_visual and not self._images:
            logger.warning("uint8_visual has no effect, because %r sees no image.", self.name)
        if self._multiple:
            return spaces.Tuple(parts)
        if len(parts) > 1:
            kept = "first image" if self._images else "vector sensors" if self._vectors else "first buffer sensor"
            logger.warning(
                "Only the %s of %r will be seen. For the rest, give allow_multiple_obs=True.", kept, self.name
            )
        self._shown = -1 if self._vectors and not self._images else 0
        return parts[self._shown]

    def _begin(self) -> tuple[Any, dict[str, Any]]:
        """Run up to the episode's first decision."""
        decisions, _ = self._steps()
        while not decisions:
            decisions, _ = self._advance()
        self.game_over = False
        return self._observe(decisions), self._decision_info(decisions)

    def _advance(self) -> tuple[DecisionSteps, TerminalSteps]:
        self._env.step()
        return self._steps()

    def _steps(self) -> tuple[DecisionSteps, TerminalSteps]:
        decisions, endings = self._env.get_steps(self.name)
        if (agents := max(len(decisions), len(endings))) > 1:
            raise UnityGymException(
                f"UnityToGymWrapper takes one agent, but {self.name!r} has {agents}. {_FOR_SEVERAL}"
            )
        return decisions, endings

    def _decision_info(self, decisions: DecisionSteps) -> dict[str, Any]:
        (self._legal,) = self._actions.legal(decisions)
        return self._actions.info(self._legal) | {"step": decisions}

    def _observe(self, steps: DecisionSteps | TerminalSteps) -> Any:
        parts = [steps.obs[index][0] for index in self._images]
        if parts:
            parts = list(map(_as_bytes, parts)) if self.uint8_visual else parts
            self.visual_obs = parts[0]
        parts += [steps.obs[index][0] for index in self._buffers]
        if self._vectors:
            parts.append(np.concatenate([steps.obs[index][0] for index in self._vectors]))
        return tuple(parts) if self._multiple else parts[self._shown]


def _as_bytes(image: np.ndarray) -> np.ndarray:
    return (255 * image + 0.5).clip(0, 255).astype(np.uint8)
