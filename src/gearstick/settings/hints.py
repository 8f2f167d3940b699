"""What a user probably meant by a key that its block does not have."""

import difflib
from collections.abc import Sequence

from gearstick.settings.behavior import DEFAULT_ALGORITHM, TRAIN_ONLY, BehaviorSettings
from gearstick.settings.document import Document, KeyPath
from gearstick.settings.fields import Block, block_type, describe
from gearstick.settings.hyperparameters import TRAINERS
from gearstick.settings.run import BEHAVIOR_HEADINGS, RunSettings

# Stable-Baselines3's names, and our nearest keys. The first that the algorithm takes is suggested.
STABLE_BASELINES = {
    "action_noise": ["exploration_noise"],
    "activation_fn": ["activation"],
    "clip_range": ["epsilon"],
    "clip_range_vf": [],
    "ent_coef": ["beta", "init_entcoef", "exploration_noise"],
    "exploration_final_eps": ["final_epsilon"],
    "exploration_initial_eps": [],
    "gae_lambda": ["lambd"],
    "gradient_steps": ["steps_per_update"],
    "learning_starts": ["buffer_init_steps"],
    "log_std_init": ["exploration_noise", "initial_std"],
    "lstm_hidden_size": ["memory_size"],
    "n_critics": ["critics"],
    "n_envs": ["num_envs", "envs"],
    "n_epochs": ["num_epoch"],
    "n_steps": ["n_step", "buffer_size"],
    "n_timesteps": ["max_steps"],
    "net_arch": ["hidden_units"],
    "noise_std": ["exploration_noise"],
    "noise_type": ["noise_correlation"],
    "norm_obs": ["normalize"],
    "norm_reward": ["normalize_returns"],
    "normalize_advantage": [],
    "optimize_memory_usage": [],
    "ortho_init": [],
    "policy": [],
    "policy_kwargs": ["network_settings"],
    "replay_buffer_class": ["hindsight"],
    "replay_buffer_kwargs": ["hindsight"],
    "rollout_buffer_class": [],
    "rollout_buffer_kwargs": [],
    "sde_sample_freq": ["noise_correlation"],
    "share_features_extractor": ["shared_critic"],
    "stats_window_size": [],
    "target_entropy": ["continuous_entropy_target"],
    "target_kl": ["target_kl"],
    "target_policy_noise": ["target_noise"],
    "target_update_interval": ["tau"],
    "tensorboard_log": [],
    "total_timesteps": ["max_steps"],
    "train_freq": ["steps_per_update"],
    "use_sde": ["noise_correlation"],
    "use_sde_at_warmup": [],
    "verbose": [],
    "vf_coef": [],
}
# Nothing is near a longer key, and comparing takes time.
_LONGEST_COMPARED = 100


def written_algorithm(document: Document, path: KeyPath) -> str | None:
    """That of the run's behaviour in which `path` lies. None outside of one, or if there is no such algorithm."""
    if not path or path[0] not in BEHAVIOR_HEADINGS:
        return None
    own = document.at(*path[:2], "trainer_type") if path[0] == "behaviors" else None
    name = str(own or document.at("default_settings", "trainer_type") or DEFAULT_ALGORITHM).strip().lower()
    return name if name in TRAINERS else None


def advise(parent: KeyPath, key: str, known: Sequence[str], algorithm: str | None) -> str:
    """Within a behaviour, only keys that its `algorithm` takes are suggested. Outside of one, any key of a run is."""
    if not key.isprintable():
        return f"It holds a character that does not show: {describe(key)}. Type it anew"
    root = BehaviorSettings if algorithm else RunSettings
    homes = _homes(root, algorithm)
    if key in homes:
        return f"It belongs {homes[key]}"
    if owners := [name for name, kind in TRAINERS.items() if key in kind.offered_fields()]:
        return f"It is a setting of {' and '.join(owners)} only. Remove it or change the algorithm"
    if key in STABLE_BASELINES:
        return _translate(key, root, algorithm or DEFAULT_ALGORITHM)
    if "." in key:
        return "Write each part of a dotted name as a block of its own"
    typed = key[:_LONGEST_COMPARED].lower()
    if near := difflib.get_close_matches(typed, known, n=1):
        return f"Did you mean {near[0]!r}?"
    if near := difflib.get_close_matches(typed, homes, n=1, cutoff=0.75):
        return f"Did you mean {near[0]!r}, which belongs {homes[near[0]]}?"
    if not parent and root is RunSettings:
        return f"A behaviour's settings go under `behaviors`. The keys here are {', '.join(known)}"
    return f"The keys here are {', '.join(known)}"


def _translate(key: str, root: type[Block], algorithm: str) -> str:
    homes = _homes(root, algorithm)
    for ours in STABLE_BASELINES[key]:
        if ours in homes:
            return f"It is a name from Stable-Baselines3. The nearest for {algorithm} is {ours!r}, {homes[ours]}"
    return f"It is a name from Stable-Baselines3, and {algorithm} has nothing like it. Remove it"


def _homes(root: type[Block], algorithm: str | None) -> dict[str, str]:
    """Where each key lives. Of several blocks that have it, the shallowest."""
    homes: dict[str, str] = {}
    trainers = [TRAINERS[algorithm]] if algorithm else list(TRAINERS.values())
    queue: list[tuple[str, type[Block]]] = [("", root)]
    top = "at the top of a behaviour's settings" if root is BehaviorSettings else "at the top of the file"
    for path, kind in queue:
        for key, field in kind.offered_fields().items():
            if key in TRAIN_ONLY and kind is BehaviorSettings and root is RunSettings:
                continue
            homes.setdefault(key, f"under {path[1:]}" if path else top)
            if key == "default_settings":  # `behaviors` has the same keys, and is the more usual place.
                continue
            children = trainers if key == "hyperparameters" else [block_type(field)]
            heading = "behaviors.<name>" if key == "behaviors" else key
            queue.extend((f"{path}.{heading}", child) for child in children if child)
    return homes
