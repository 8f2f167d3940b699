"""What `train` puts beneath the reward models and the cloning that a user asks for."""

from typing import Any

from gearstick.settings import Overrides


def signal_defaults(overrides: Overrides, defaults: dict[str, Any], steps: int) -> dict[str, Any]:
    """Defaults for those blocks of `overrides` that the algorithm's, or a resumed run's, `defaults` lack."""
    image_encoder = defaults.get("network_settings", {}).get("vis_encode_type", "simple")
    network = {"normalize": True, "stretch_images": True, "hidden_units": 64, "vis_encode_type": image_encoder}
    novelty = {
        "strength": 0.002,
        "learning_rate": 1e-3,
        "normalize_bonus": True,
        "remembered_steps": 4096,
        "network_settings": network,
    }
    gail = {
        "learning_rate": 1e-3,
        "use_actions": True,
        "absorb_endings": True,
        "gradient_penalty": 0.1,
        "network_settings": network,
    }
    signals = {
        name: tuned
        for name, tuned in {"curiosity": novelty, "rnd": novelty, "gail": gail}.items()
        if overrides.get(f"reward_signals.{name}") is not None and name not in defaults.get("reward_signals", {})
    }
    for name in signals:
        if (width := overrides.get(f"reward_signals.{name}.encoding_size")) is not None:
            signals[name] = signals[name] | {"network_settings": network | {"hidden_units": width}}
    added: dict[str, Any] = {"reward_signals": signals} if signals else {}
    if overrides.get("behavioral_cloning") is not None and not defaults.get("behavioral_cloning"):
        # It fades, so that the agent can go on to beat its teacher.
        added["behavioral_cloning"] = {"steps": max(steps // 2, 1), "batch_size": 128, "samples_per_update": 4096}
    cloning = added.get("behavioral_cloning") or defaults.get("behavioral_cloning")
    if cloning and cloning.get("interval") is None:  # also a run that was stored without this key
        added["behavioral_cloning"] = cloning | {"interval": 64}
    return added
