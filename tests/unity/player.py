"""A stand-in for a Unity build, which plays the games of `scenes.py` and checks the trainer's side of the contract.

Launch it through `builds.Build`, with its options as the player's arguments (`--env-args`). Run by hand with
no port, it connects as the Editor does. On exit it appends a line of JSON to `--report`: check its `error`.
"""

import argparse
import itertools
import json
import math
import os
import random
import struct
import sys
import time
from collections import defaultdict, deque
from pathlib import Path
from uuid import UUID

import grpc

from gearstick.unity.messages import wire
from tests.unity.scenes import SCENES

ENGINE = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7").bytes_le
PARAMETERS = UUID("534c891e-810f-11ea-a9d0-822485860400").bytes_le
STATS = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520").bytes_le
ENGINE_SETTINGS = ("resolution", "quality_level", "time_scale", "target_frame_rate", "capture_frame_rate")
FAULTS = ("nan-observation", "nan-reward", "quit", "crash", "hang", "garbage")


class Ended(Exception):
    """The session is over, and nobody is at fault."""


class BrokenContract(Exception):
    pass


def require(condition, problem):
    if not condition:
        raise BrokenContract(problem)


def dial(port, host="127.0.0.1"):
    """The channel, and a function from a request's bytes to the reply's."""
    options = [("grpc.enable_http_proxy", 0), ("grpc.initial_reconnect_backoff_ms", 100)]
    options.append(("grpc.use_local_subchannel_pool", 1))  # a socket of its own, as if it were another process
    channel = grpc.insecure_channel(f"{host}:{port}", options)
    return channel, channel.unary_unary("/communicator_objects.UnityToExternalProto/Exchange")


def frame(channel, payload):
    return channel + struct.pack("<i", len(payload)) + payload


def stat_frame(key, value, aggregation=0):
    return frame(STATS, struct.pack(f"<i{len(key)}sfi", len(key), key.encode("ascii", "replace"), value, aggregation))


class World:
    """What the agents of a scene share."""

    def __init__(self):
        self.random = random.Random()
        self.new_id = itertools.count().__next__
        self.agents = []
        self.records = defaultdict(list)
        self.side_channel = b""
        self.engine, self.parameters, self.samplers = {}, defaultdict(list), {}
        self.returns = defaultdict(lambda: deque(maxlen=100))

    def parameter(self, name, default):
        return self.samplers[name]() if name in self.samplers else default

    def add_stat(self, key, value):
        self.side_channel += stat_frame(key, value)

    def record(self, agent, **fields):
        info = wire.AgentInfo(
            id=agent.id,
            reward=agent.reward,
            observations=agent.observe(),
            action_mask=agent.forbidden(),
            group_id=agent.group_id,
            group_reward=agent.group_reward,
            **fields,
        )
        self.records[f"{agent.name}?team={agent.team}"].append((agent, info))
        agent.reward = agent.group_reward = 0.0

    def end_episode(self, agent, interrupted):
        self.record(agent, done=True, max_step_reached=interrupted)
        self.returns[agent.name].append(agent.episode_return)
        self.add_stat(f"{agent.name}/Return", agent.episode_return)

    def read_side_channel(self, data):
        """Messages on the game's own channels are echoed."""
        while data:
            channel, size = struct.unpack_from("<16si", data)
            payload, data = data[20 : 20 + size], data[20 + size :]
            require(len(payload) == size, "a side-channel frame is cut short")
            if channel == ENGINE:
                (kind,) = struct.unpack_from("<i", payload)
                values = struct.unpack({0: "<ii", 2: "<f"}.get(kind, "<i"), payload[4:])
                self.engine[ENGINE_SETTINGS[kind]] = values if kind == 0 else values[0]
            elif channel == PARAMETERS:
                self._read_parameter(payload)
            else:
                self.side_channel += frame(channel, payload)

    def _read_parameter(self, payload):
        (length,) = struct.unpack_from("<i", payload)
        name, is_sampler = struct.unpack_from(f"<{length}si", payload, 4)
        name, rest = name.decode("ascii"), payload[8 + length :]
        if not is_sampler:
            (value,) = struct.unpack("<f", rest)
            self.parameters[name].append(value)
            self.samplers[name] = lambda: value
            return
        seed, kind = struct.unpack_from("<ii", rest)
        count, rest = (struct.unpack_from("<i", rest, 8)[0], rest[12:]) if kind == 2 else (2, rest[8:])
        values, source = struct.unpack(f"<{count}f", rest), random.Random(seed)
        pairs = list(zip(values[::2], values[1::2], strict=True))
        self.parameters[name].append({("uniform", "gaussian", "multirangeuniform")[kind]: values, "seed": seed})
        self.samplers[name] = lambda: (source.gauss if kind == 1 else source.uniform)(*source.choice(pairs))


class Game:
    def __init__(self, options):
        self.options, self.world = options, World()
        self.channel, self.call = dial(options.mlagents_port)
        self.announced = set()
        self.seed = None
        self.agent_steps = self.resets = 0

    def play(self):
        self.shake_hands()
        world, options = self.world, self.options
        for tick in itertools.count():
            for kind in SCENES[options.scene]:
                if kind.first_tick == tick:
                    world.agents += [kind(world, slot) for slot in range(options.agents)]
            for agent in world.agents:
                if tick % agent.period == 0:
                    world.record(agent)
            if options.delay:
                time.sleep(options.delay * (10 if options.mlagents_port == options.slow_port else 1))
            if tick == options.fault_tick and options.fault:
                self.misbehave()
            self.decide()

    def shake_hands(self):
        hello = {"name": "AcademySingleton", "protocol_version": "1.5.0", "capabilities": {"hybridActions": True}}
        init = self.exchange({"init": hello | {"package_version": self.options.package_version}}).init
        require(init.protocol_version.startswith("1."), f"protocol version {init.protocol_version!r}")
        require(len(init.capabilities.ListFields()) == 7, "a capability is missing")
        require(init.num_areas >= 1, "no areas")
        self.seed = init.seed
        self.world.random.seed(init.seed)
        require(self.step(None).command == 1, "the first command is not RESET")

    def exchange(self, output, status=200):
        try:
            reply = self.call(wire.Message(header={"status": status}, output=output).SerializeToString())
        except grpc.RpcError:
            raise Ended("disconnected") from None
        reply = wire.Message.FromString(reply)
        require(reply.header.status in (200, 400), "a reply has no status")
        if reply.header.status == 400:
            raise Ended("closed")
        return reply.input

    def step(self, output):
        reply = self.exchange(output)
        require(reply.HasField("step"), "a reply has no rl_input")
        self.world.read_side_channel(reply.step.side_channel)
        return reply.step

    def decide(self):
        world = self.world
        records, world.records = world.records, defaultdict(list)
        output = wire.Output(step={"side_channel": world.side_channel})
        world.side_channel = b""
        for key in sorted({*self.announced, *records}):
            infos = [info.SerializeToString() for _, info in records[key]]
            output.step.infos.add(key=key, value={"records": infos})
            if key not in self.announced:
                self.announced.add(key)
                agent = records[key][0][0]
                spec = output.init.brains.add(name=key, is_training=True).action_spec
                spec.continuous_size, spec.discrete_size = agent.continuous_size, len(agent.branches)
                spec.branch_sizes.extend(agent.branches)
        reply = self.step(output)
        actions = {entry.key: entry.value.actions for entry in reply.actions}
        if reply.command == 1:
            require(not actions, "actions came with a RESET")
            self.resets += 1
            for agent in world.agents:
                agent.begin()
            return
        require(set(actions) <= self.announced, f"actions for unknown behaviours among {list(actions)}")
        for key, sent in records.items():
            deciding = [(agent, info) for agent, info in sent if not info.done]
            require(len(actions.get(key, ())) == len(deciding), f"{key}: not one action per decision")
            for (agent, info), action in zip(deciding, actions.get(key, ()), strict=True):
                check_action(agent, info, action)
                agent.act(action.continuous, action.discrete)
            self.agent_steps += len(deciding)
        for agent in world.agents:
            agent.after_all_acted()

    def misbehave(self):
        fault, marker = self.options.fault, self.options.once
        if marker:
            try:
                marker.touch(exist_ok=False)
            except FileExistsError:
                return
        _, info = next(iter(self.world.records.values()))[-1]
        if fault == "nan-observation":
            info.observations[-1].floats.data[0] = math.nan
        elif fault == "nan-reward":
            info.reward = math.nan
        elif fault == "crash":
            os._exit(9)
        elif fault == "hang":
            time.sleep(600)
        elif fault == "garbage":
            self.call(b"\xff" * 9)
            raise Ended("closed")
        else:
            self.exchange(None, status=400)
            raise Ended("closed")


def check_action(agent, info, action):
    require(len(action.continuous) == agent.continuous_size, f"continuous action {action.continuous}")
    require(all(-1 <= value <= 1 for value in action.continuous), f"continuous action {action.continuous}")
    require(len(action.discrete) == len(agent.branches), f"discrete action {action.discrete}")
    start = 0
    for choice, size in zip(action.discrete, agent.branches, strict=True):
        require(0 <= choice < size, f"discrete action {action.discrete}")
        require(not (info.action_mask and info.action_mask[start + choice]), "a masked action was chosen")
        start += size


def main():
    parser = argparse.ArgumentParser(allow_abbrev=False, description=__doc__)
    parser.add_argument("--mlagents-port", type=int, default=5004)
    parser.add_argument("-logFile", type=Path)
    parser.add_argument("--scene", choices=SCENES, default="hybrid")
    parser.add_argument("--agents", type=int, default=8, help="per behaviour; even for group and duel")
    parser.add_argument("--name", help="another name for the scene's first behaviour")
    parser.add_argument("--package-version", default="3.0.0")
    parser.add_argument("--report", type=Path)
    parser.add_argument("--delay", type=float, default=0.0, help="seconds that a tick takes")
    parser.add_argument("--slow-port", type=int, help="the player on this port has ten times the delay")
    parser.add_argument("--fault", choices=FAULTS)
    parser.add_argument("--fault-tick", type=int, default=3)
    parser.add_argument("--once", type=Path, help="only the first player to create this file has the fault")
    options, _ = parser.parse_known_args()  # as Unity does
    if options.logFile:
        options.logFile.write_text(f"{os.getpid()}\n")

    if options.name:
        SCENES[options.scene][0].name = options.name

    game, ended, error = Game(options), "contract", None
    try:
        game.play()
    except Ended as reason:
        ended = str(reason)
    except (BrokenContract, struct.error) as problem:
        error = str(problem)
        print(f"The trainer broke the contract: {error}", file=sys.stderr)
    report = {
        "ended": ended,
        "error": error,
        "port": options.mlagents_port,
        "seed": game.seed,
        "agent_steps": game.agent_steps,
        "resets": game.resets,
        "mean_return": {name: sum(last) / len(last) for name, last in game.world.returns.items()},
        "engine": game.world.engine,
        "parameters": game.world.parameters,
        "arguments": sys.argv[1:],
    }
    if options.report:
        with options.report.open("a") as file:
            file.write(json.dumps(report) + "\n")
    return 3 if error else 0


if __name__ == "__main__":
    sys.exit(main())
