"""What the plugin's two decoders make of a model's output. `space` is a game's own: {name: (kind, size)}."""

import numpy as np


def newer(output, space):
    """As the copies that look for the largest logit only above 0."""
    only_means = all(kind == "continuous" for kind, _ in space.values())
    only_means &= len(output) == sum(size for _, size in space.values())
    action, rest = {}, output
    for name, (kind, size) in space.items():
        if kind == "discrete":
            action[name] = int(np.maximum(rest[:size], 0).argmax())
        else:
            action[name] = rest[:size].clip(-1, 1)
        rest = rest[size if kind == "discrete" or only_means else 2 * size :]
    assert not len(rest)
    return action


def older(output, space):
    action, rest = {}, output.clip(-1, 1)
    for name, (kind, size) in space.items():
        action[name] = round(float(rest[0])) if kind == "discrete" else rest[:size]
        rest = rest[size:]
    assert not len(rest)
    return action
