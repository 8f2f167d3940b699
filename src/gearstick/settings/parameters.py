"""The `environment_parameters` block: constants, samplers and curricula."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import SerializeAsAny, ValidationInfo, field_validator, model_validator

from gearstick.settings.fields import ANY_CASE, Block, Conflict, Integer, Real, Text, parse_real, setting

# Unity takes a seed as an int32, and workers and samplers add their numbers to it.
LARGEST_SEED = 2**31 - 2**16


class SamplerParameters(Block):
    seed: Integer = setting(-1, "Of Unity's generator for this sampler; -1 follows the run's seed.", ge=-1, lt=2**31)

    def numbers(self) -> tuple[float, ...]:
        """The other keys' values, in the order in which Unity takes them."""
        return tuple(value for key, value in self if key != "seed")


class Constant(SamplerParameters):
    value: Real = setting(0.0, "The value.")


class Uniform(SamplerParameters):
    min_value: Real = setting(0.0, "The lower end.")
    max_value: Real = setting(1.0, "The upper end.")

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.min_value > self.max_value:
            raise Conflict(
                f"min_value ({self.min_value:g}) is above max_value ({self.max_value:g}). Swap them",
                "min_value",
                "max_value",
            )
        return self


class Gaussian(SamplerParameters):
    mean: Real = setting(1.0, "The mean.")
    st_dev: Real = setting(1.0, "The standard deviation.", ge=0)


class MultiRangeUniform(SamplerParameters):
    intervals: list[list[Real]] = setting([[0.0, 1.0]], "Pairs of [min, max]; a wider one is drawn from more often.")

    @field_validator("intervals")
    @classmethod
    def _check_pairs(cls, intervals: list[list[float]]) -> list[list[float]]:
        if not intervals or any(len(pair) != 2 or pair[0] > pair[1] for pair in intervals):
            raise ValueError("expected pairs with the lower end first, such as [[1, 2], [5, 8]]")
        return intervals

    def numbers(self) -> tuple[float, ...]:
        return tuple(end for pair in self.intervals for end in pair)


SAMPLERS: dict[str, type[SamplerParameters]] = {
    "constant": Constant,
    "uniform": Uniform,
    "gaussian": Gaussian,
    "multirangeuniform": MultiRangeUniform,
}


class SamplerSettings(Block):
    sampler_type: Annotated[Literal["constant", "uniform", "gaussian", "multirangeuniform"], ANY_CASE] = setting(
        ..., "The distribution from which Unity draws, each time the game reads the parameter."
    )
    sampler_parameters: SerializeAsAny[SamplerParameters] = setting(..., "That distribution's own settings.")

    @field_validator("sampler_parameters", mode="before")
    @classmethod
    def _choose_parameters(cls, values: Any, info: ValidationInfo) -> SamplerParameters:
        if "sampler_type" not in info.data:  # It is wrong, and has its own error.
            return SamplerParameters()
        return SAMPLERS[info.data["sampler_type"]].model_validate(values)


class CompletionCriteria(Block):
    behavior: Text = setting(..., "Whose results count.")
    measure: Annotated[Literal["reward", "progress", "group_reward", "elo"], ANY_CASE] = setting(
        "reward", "Mean return, steps / max_steps, mean group return, or the self-play rating."
    )
    threshold: Real = setting(0.0, "The lesson ends once the measure is above this.")
    min_lesson_length: Integer = setting(
        0, "Episodes needed since the last change of lesson. The largest is also how many are averaged.", ge=0
    )
    signal_smoothing: bool = setting(True, "Smooth a mean return before comparing it.")
    require_reset: bool = setting(False, "Reset every environment when this lesson ends.")

    @model_validator(mode="after")
    def _check_progress(self) -> Self:
        if self.measure == "progress" and not 0 <= self.threshold <= 1:
            raise Conflict(
                f"progress runs from 0 to 1, so {self.threshold:g} cannot be its threshold. Give a share of max_steps",
                "threshold",
            )
        return self


class Lesson(Block):
    name: Text = setting(..., "Shown in the log.")
    value: SamplerSettings = setting(..., "A number, or a sampler.")
    completion_criteria: CompletionCriteria | None = setting(None, "When to move on; all but the last lesson need it.")

    @field_validator("value", mode="before")
    @classmethod
    def _read_number(cls, value: Any) -> Any:
        return _as_sampler(value)


class Curriculum(Block):
    curriculum: list[Lesson] = setting(..., "The lessons, in order.", min_length=1)

    @model_validator(mode="after")
    def _check_criteria(self) -> Self:
        for lesson in self.curriculum[:-1]:
            if lesson.completion_criteria is None:
                raise Conflict(
                    f"the lesson {lesson.name!r} is not the last, so it needs completion_criteria. Add them",
                    "curriculum",
                )
        self.curriculum[-1].completion_criteria = None
        return self

    @model_validator(mode="before")
    @classmethod
    def _read_one_value(cls, value: Any) -> Any:
        """A number or a sampler is a curriculum of one lesson, which the run names after its parameter."""
        if isinstance(value, Mapping) and not value.keys() & SamplerSettings.model_fields.keys():
            return value
        return {"curriculum": [Lesson(name="", value=SamplerSettings.model_validate(_as_sampler(value)))]}


def _as_sampler(value: Any) -> Any:
    if isinstance(value, Mapping | SamplerSettings):
        return value
    return {"sampler_type": "constant", "sampler_parameters": {"value": parse_real(value)}}
