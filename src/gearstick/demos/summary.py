"""What `gearstick check` says of a recording."""

import logging
from typing import Any

from gearstick.demos.godot import read_plays
from gearstick.demos.layout import UnknownImageLayout
from gearstick.demos.loading import godot_files, load_recordings
from gearstick.spaces.rules import RULES_KEY, declaration

logger = logging.getLogger(__name__)


def summarise(source: str, image_layout: str) -> dict[str, Any]:
    if files := godot_files(source):
        plays = read_plays(source, files)
        return {
            "records": sum(len(play.ended) for play in plays),
            "episodes_ended": sum(int(play.ended.sum()) for play in plays),
            "observation_size": plays[0].obs.shape[1],
            "action_size": plays[0].actions.shape[1],
            "files": len(plays),
        }
    try:
        recordings = load_recordings(source, image_layout=image_layout)
    except UnknownImageLayout as error:  # Nothing that is counted here depends on the order of the values.
        logger.warning("%s", error)
        recordings = load_recordings(source, image_layout="hwc")
    first, spec = recordings[0], recordings[0].spec
    return {
        "records": sum(map(len, recordings)),
        "episodes_ended": sum(int(each.ended.sum()) for each in recordings),
        "reward_sum": float(f"{sum(each.reward.sum(dtype=float) for each in recordings):.7g}"),
        "continuous_size": spec.action_spec.continuous_size,
        "discrete_branches": list(spec.action_spec.discrete_branches),
        "observations": [each.in_words() for each in spec.observation_specs],
        "action_mask": any(each.mask is not None for each in recordings),
        "action_bounds": any(each.low is not None for each in recordings),
        **({RULES_KEY: declaration(spec.layout)} if spec.layout.rules else {}),
        "behavior": first.behavior,
        "env": first.env,
        "files": len(recordings),
    }
