"""Reads a checkpoint that `mlagents-learn` wrote, as tensors with our names."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gearstick.algorithms.ppo import PPO
from gearstick.algorithms.sac import SAC
from gearstick.core import ConfigError, StorageError
from gearstick.networks import Body, Normaliser, Policy
from gearstick.networks.critics import QNetwork
from gearstick.training.learner import Learner

Tensors = dict[str, Tensor]

_ENCODER = "network_body.observation_encoder."
_LAYERS = "network_body._body_endoder."  # spelt so in the files
_LSTM = "network_body.lstm.lstm."
_GAUSSIAN = "action_model._continuous_distribution."
_BRANCHES = "action_model._discrete_distribution.branches."
_VALUES = "value_heads.value_heads."
_ATTENTION = {"query": "fc_q", "key": "fc_k", "value": "fc_v", "output": "fc_out"}


class Imported(NamedTuple):
    steps: int
    tensors: Tensors  # for `Learner.initialise`


class _Misfit(Exception):
    """The file's network is not the one that the settings and the scene describe."""


def read_mlagents_checkpoint(path: Path, learner: Learner) -> Imported:
    """The policy in the file `path`, which has to fit `learner`'s, and the critics that fit too."""
    modules = _load(path)
    algorithm = learner.algorithm
    try:
        tensors = _named("policy", _policy(algorithm.policy, _Source(modules["Policy"])))
    except _Misfit as misfit:
        raise ConfigError(
            f"{path} does not fit {learner.name!r}: {misfit}. Use the trainer_type and network_settings that it was "
            "trained with, and the same sensors and actions."
        ) from None
    # Only these two have critics that are built like theirs. A subclass, such as POCA, may have others.
    with suppress(_Misfit):  # they start fresh
        if type(algorithm) is PPO:
            tensors |= _value_network(algorithm, modules)
        elif type(algorithm) is SAC:
            tensors |= _q_networks(algorithm, modules)
    steps = next(iter(modules.get("global_step", {}).values()), 0)
    return Imported(int(steps), tensors)


def _load(path: Path) -> dict[str, Tensors]:
    """The file's networks and counters, without its optimisers."""
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror or 'it is damaged'}.") from error
    except Exception as error:  # what a damaged file raises depends on where the damage is
        raise StorageError(
            f"{path} is damaged, or holds more than weights. Try one of the numbered .pt files beside it."
        ) from error
    modules = {
        name: dict(module)
        for name, module in (content.items() if isinstance(content, Mapping) else ())
        if isinstance(module, Mapping) and all(isinstance(x, Tensor) for x in module.values())
    }
    if not modules.get("Policy"):
        raise StorageError(f"{path} holds no policy. Give a .pt file from a results folder of mlagents-learn.")
    if not all(x.isfinite().all() for x in modules["Policy"].values()):
        raise StorageError(f"The weights in {path} are not finite. Try one of the numbered .pt files beside it.")
    return modules


class _Source:
    """One of their networks. It notes what has been taken, since a layer left over is a misfit as well."""

    def __init__(self, tensors: Tensors) -> None:
        self.tensors, self._taken = tensors, set[str]()

    def take(self, name: str, *shape: int) -> Tensor:
        if name not in self.tensors:
            raise _Misfit(f"it has no {name}")
        if self.tensors[name].shape != shape:
            raise _Misfit(f"its {name} has the shape {tuple(self.tensors[name].shape)}, not {shape}")
        self._taken.add(name)
        return self.tensors[name]

    def like(self, module: nn.Module, prefix: str) -> Tensors:
        """The tensors of a module that they lay out as we do."""
        return {name: self.take(prefix + name, *x.shape) for name, x in module.state_dict().items()}

    def stacked(self, layers: list[tuple[str, int]], inputs: int) -> Tensors:
        """Their dense layers, given as (prefix, outputs), as one."""
        return {
            name: torch.cat([torch.zeros(0, *rest)] + [self.take(prefix + name, n, *rest) for prefix, n in layers])
            for name, rest in (("weight", [inputs]), ("bias", []))
        }

    def check_all_taken(self, *prefixes: str) -> None:
        for name in self.tensors:
            if name.startswith(prefixes) and name not in self._taken:
                raise _Misfit(f"it also has {name}")


def _policy(policy: Policy, source: _Source) -> Tensors:
    settings, actions, width = policy.settings, policy.spec.action_spec, policy.body.size
    if settings.activation != "swish":
        raise _Misfit(f"its activation is swish, not {settings.activation}")
    tensors = _named("body", _body(policy.body, policy, source))
    for i, (layer, sensor) in enumerate(zip(policy.inputs.layers, _sensors(policy), strict=True)):
        if isinstance(layer, Normaliser):
            tensors |= _named(f"inputs.layers.{i}", _normaliser(len(layer.mean), source, sensor))
    branches = [(f"{_BRANCHES}{i}.", size) for i, size in enumerate(actions.discrete_branches)]
    tensors |= _named("logits", source.stacked(branches, width))
    if actions.continuous_size:
        tensors |= _named("continuous", _gaussian(policy, source))
    source.check_all_taken(_ENCODER, _LAYERS, _LSTM, _GAUSSIAN, _BRANCHES)
    own = policy.state_dict()
    if missing := [name for name, x in own.items() if x.numel() and name not in tensors]:
        raise _Misfit(f"it has nothing for {missing[0]}")
    return own | tensors


def _gaussian(policy: Policy, source: _Source) -> Tensors:
    settings, size = policy.settings, policy.spec.action_spec.continuous_size
    squashed = f"{_GAUSSIAN}log_sigma.weight" in source.tensors  # SAC's
    head = "tanh_gaussian" if squashed else "gaussian"
    if settings.continuous_head != head or not (squashed or settings.action_range == 3):
        raise _Misfit(f"its continuous_head is {head}" + ("" if squashed else ", with an action_range of 3"))
    offset = math.log(settings.initial_std)  # which our head adds
    if policy.continuous.log_std is not None:
        log_std = source.take(f"{_GAUSSIAN}log_sigma", 1, size)[0] - offset
        return _named("output", source.stacked([(f"{_GAUSSIAN}mu.", size)], policy.body.size)) | {"log_std": log_std}
    output = source.stacked([(f"{_GAUSSIAN}mu.", size), (f"{_GAUSSIAN}log_sigma.", size)], policy.body.size)
    output["bias"][size:] -= offset
    return _named("output", output)


def _normaliser(size: int, source: _Source, sensor: str) -> Tensors:
    count = int(source.take(f"{sensor}normalizer.normalization_steps"))
    mean, squares = (source.take(f"{sensor}normalizer.running_{x}", size).double() for x in ("mean", "variance"))
    normaliser = Normaliser(size)
    normaliser.set_statistics(count, mean.numpy(), (squares / count).numpy())
    return normaliser.state_dict()


def _body(body: Body, policy: Policy, source: _Source) -> Tensors:
    tensors: Tensors = {}
    for name, module, prefix in _same_layers(body, policy):
        tensors |= _named(name, source.like(module, prefix))
    if body.conditioned is not None:
        tensors["conditioned.bias"] = source.take(
            f"{_LAYERS}layers.{len(body.layers)}.bias", len(body.conditioned.bias)
        )
    if body.lstm is not None:
        gates, width = body.lstm.from_input.weight.shape
        tensors["lstm.from_input.weight"] = source.take(f"{_LSTM}weight_ih_l0", gates, width)
        tensors["lstm.from_hidden.weight"] = source.take(f"{_LSTM}weight_hh_l0", gates, gates // 4)
        biases = [source.take(f"{_LSTM}bias_{side}_l0", gates) for side in ("ih", "hh")]
        tensors["lstm.from_input.bias"] = biases[0] + biases[1]
    return tensors


def _same_layers(body: Body, policy: Policy) -> Iterator[tuple[str, nn.Module, str]]:
    """Our name for each part that differs in nothing else, the part, and their name."""
    sensors = list(zip(_sensors(policy), (len(spec.shape) for spec in policy.inputs.specs), strict=True))
    resnet = policy.settings.vis_encode_type == "resnet"
    for i, sensor in enumerate(sensor for sensor, rank in sensors if rank != 2):
        if isinstance(image := body.encoder.fixed[i], nn.Sequential):
            dense = len(image) - 2
            yield f"encoder.fixed.{i}", image[:dense], sensor + ("sequential." if resnet else "conv_layers.")
            yield f"encoder.fixed.{i}.{dense}", image[dense], sensor + ("dense." if resnet else "dense.0.")
    if (entities := body.encoder.entities) is not None:
        for i, sensor in enumerate(sensor for sensor, rank in sensors if rank == 2):
            yield f"encoder.entities.rows.{i}", entities.rows[i], f"{sensor}self_ent_encoder.seq_layers."
        if entities.context is not None:
            yield "encoder.entities.context", entities.context, f"{_ENCODER}x_self_encoder.seq_layers."
        for ours, theirs in _ATTENTION.items():
            yield f"encoder.entities.attention.{ours}", getattr(entities.attention, ours), f"{_ENCODER}rsa.{theirs}."
    if body.conditioned is None:
        yield "layers", body.layers, f"{_LAYERS}seq_layers."
    else:
        hypernetwork = f"{_LAYERS}layers.{len(body.layers)}.hypernet."
        yield "layers", body.layers, f"{_LAYERS}layers."
        yield "conditioned.goal", body.conditioned.goal, hypernetwork
        yield "conditioned.weights", body.conditioned.weights, f"{hypernetwork}{len(body.conditioned.goal) + 1}."


def _value_network(ppo: Any, modules: dict[str, Tensors]) -> Tensors:
    source = _Source(modules.get("Optimizer:critic", {}))
    if ppo.critic is None and not any(name.startswith(_VALUES) for name in modules["Policy"]):
        raise _Misfit("its values are not read from the policy's body")
    body = {} if ppo.critic is None else _body(ppo.critic, ppo.policy, source)
    head = _copied(ppo.value)
    for i, name, x in _value_heads(source, "", ppo.signals.names, 1, ppo.value.output.in_features):
        head[f"output.{name}"][i] = x[0]
    return _named("critic", body) | _named("value", head)


def _q_networks(sac: Any, modules: dict[str, Tensors]) -> Tensors:
    """These fit only plain vectors, with no memory: otherwise each of theirs has its own encoder."""
    source = _Source(modules.get("Optimizer:q_network", {}))
    tensors: Tensors = {}
    if list(sac.encoder.parameters()) or sac.hyperparameters.critic_layer_norm:
        raise _Misfit("its critics are built differently")
    for i, network in enumerate(sac.critics.networks):
        tensors |= _named(f"networks.{i}", _q_network(network, sac, source, f"q{i + 1}_network."))
    return _named("critics", tensors) | _named("target_critics", tensors)


def _q_network(network: QNetwork, sac: Any, source: _Source, prefix: str) -> Tensors:
    actions, (width, state_size) = sac.policy.spec.action_spec, network.from_state.weight.shape
    choices, layers, tensors = sum(actions.discrete_branches), f"{prefix}{_LAYERS}seq_layers.", _copied(network)
    first = source.stacked([(f"{layers}0.", width)], state_size + actions.continuous_size)
    tensors["from_state.weight"], tensors["from_state.bias"] = first["weight"][:, :state_size], first["bias"]
    tensors["from_action"].zero_()[: actions.continuous_size] = first["weight"][:, state_size:].T
    for i, layer in enumerate(network.layers):
        tensors |= _named(f"layers.{i}", source.like(layer, f"{layers}{2 * i + 2}."))
    for i, name, x in _value_heads(source, prefix, sac.signals.names, choices or 1, width):
        # Each of their branches estimates the whole value. Ours add up, after a common term.
        outputs = tensors[f"output.{name}"].unflatten(0, (-1, 1 + choices))[i].zero_()
        outputs[-len(x) :] = x / max(actions.discrete_size, 1)
    return tensors


def _value_heads(
    source: _Source, prefix: str, signals: list[str], outputs: int, inputs: int
) -> Iterator[tuple[int, str, Tensor]]:
    """The number of each signal that they have too, with the name and values of its head's weight and bias."""
    for i, signal in enumerate(signals):
        if f"{prefix}{_VALUES}{signal}.weight" in source.tensors:
            for name, x in source.stacked([(f"{prefix}{_VALUES}{signal}.", outputs)], inputs).items():
                yield i, name, x


def _copied(module: nn.Module) -> Tensors:
    return {name: x.cpu().clone() for name, x in module.state_dict().items()}


def _sensors(policy: Policy) -> list[str]:
    """Their prefix for each of our inputs. They also count sensors that are empty."""
    return [f"{_ENCODER}processors.{column.removeprefix('obs.')}." for column in policy.inputs.columns]


def _named(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}
