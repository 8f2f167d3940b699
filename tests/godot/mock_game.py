"""A stand-in for a game that has the RL Agents plugin. It uses only the standard library, and none of gearstick.

Agent i's episodes last 2 + i steps. It observes [cue, i, its age], and is paid for the gear that the cue names.
Its arguments: --scene=old|oldest|teams|camera|limits, --gears=N, --fault=NAME and --at=STEP.
It writes what it hears to --log.
"""

import json
import os
import random
import socket
import sys
import time
from pathlib import Path

AGENTS = 4
ARGUMENTS = dict(text.removeprefix("--").partition("=")[::2] for text in sys.argv[1:])
SCENE, FAULT, FAULT_AT = ARGUMENTS.get("scene"), ARGUMENTS.get("fault"), int(ARGUMENTS.get("at", 3))
HYBRID = {
    "throttle": {"size": 2, "action_type": "continuous"},
    "gear": {"size": int(ARGUMENTS.get("gears", 3)), "action_type": "discrete"},
    "aim": {"size": 1, "action_type": "continuous"},
}
POLICIES = ["driver", "driver", "driver", "gunner"] if SCENE == "teams" else ["shared_policy"] * AGENTS
ACTIONS = [{"gear": HYBRID["gear"]} if policy == "gunner" else HYBRID for policy in POLICIES]
OBSERVATIONS = {"obs": {"size": [3], "space": "box"}}
if SCENE == "camera":
    OBSERVATIONS |= {"camera_2d": {"size": [3, 6, 8], "space": "box"}, "floor": {"size": 5, "space": "discrete"}}
BAD_VALUES = {"null": None, "infinity": float("inf"), "vector": "(1, 2)"}


def log(entry):
    with Path(ARGUMENTS["log"]).open("a", encoding="utf-8") as file:
        file.write(json.dumps({"pid": os.getpid(), **entry}) + "\n")


class Game:
    def __init__(self):
        self.random = random.Random(ARGUMENTS.get("env_seed"))
        self.steps, self.was_reset = 0, False
        self.ages, self.cues = [0] * AGENTS, [0] * AGENTS

    def env_info(self, _):
        message = {"n_agents": AGENTS, "observation_space": OBSERVATIONS, "action_space": HYBRID}
        if SCENE not in ("old", "oldest"):
            message |= {"observation_space": [OBSERVATIONS] * AGENTS, "action_space": ACTIONS}
            message |= {"agent_policy_names": POLICIES}
        return {"type": "env_info", **message, **json.loads(ARGUMENTS.get("env_info", "{}"))}

    def reset(self, _):
        self.was_reset = True
        return {"type": "reset", "obs": [self.observe(i) for i in range(AGENTS)]}

    def action(self, request):
        for action, space in zip(request["action"], ACTIONS, strict=True):
            check(action, space)
        rewards = [float(action["gear"] == cue) for action, cue in zip(request["action"], self.cues, strict=True)]
        self.ages = [age + 1 for age in self.ages]
        done = [age >= 2 + i for i, age in enumerate(self.ages)]
        if self.was_reset:  # What the agents earned before a reset is still there.
            rewards, done, self.was_reset = [90.0] * AGENTS, [True] * AGENTS, False
        else:
            self.steps += 1
        message = {"type": "step", "reward": rewards, "done": done}
        if SCENE == "limits":
            message["info"] = [self.info(i) if over else {"metrics": {"fuel": 2}} for i, over in enumerate(done)]
        self.ages = [0 if over else age for age, over in zip(self.ages, done, strict=True)]
        self.cues = [self.random.randrange(3) for _ in range(AGENTS)]
        return message | {"obs": [self.observe(i) for i in range(AGENTS)]}

    def observe(self, agent):
        obs = {"obs": [self.cues[agent], agent, self.ages[agent]]}
        if SCENE == "camera":
            pixels = bytes(value for y in range(6) for x in range(8) for value in (y, x, 200))
            if FAULT == "alpha":
                pixels = b"".join(pixels[i : i + 3] + b"\xff" for i in range(0, len(pixels), 3))
            obs |= {"camera_2d": "" if FAULT == "blind" else pixels.hex(), "floor": 4}
        return obs

    def info(self, agent):
        """Agent 0 runs out of time, agent 1 succeeds, and agent 2 runs out of time but keeps its last observation."""
        info = {"TimeLimit.truncated": agent != 1, "is_success": agent == 1}
        return info | ({"terminal_observation": self.observe(agent)} if agent < 2 else {})


def check(action, space):
    assert action.keys() == space.keys(), action
    for key, part in space.items():
        if part["action_type"] == "discrete":
            assert action[key] in range(part["size"]), action
        else:
            assert len(action[key]) == part["size"] and all(abs(value) <= 1 for value in action[key]), action


def frame(message):
    text = json.dumps(message, sort_keys=SCENE == "oldest").replace("Infinity", "1e99999").encode()
    return len(text).to_bytes(4, "little") + text


def faulty(message):
    log({"type": "fault"})
    print("SCRIPT ERROR: \x1b[31mno such node", flush=True)
    if FAULT in BAD_VALUES:
        message["obs"][2]["obs"][1] = BAD_VALUES[FAULT]
    elif FAULT == "null_reward":
        message["reward"][2] = None
    elif FAULT == "fewer":
        message["done"].pop()
    elif FAULT == "crash":
        sys.exit(7)
    elif FAULT in ("hang", "pause"):
        time.sleep(60 if FAULT == "hang" else 0.6)
    return {"huge": b"\xff" * 4, "nothing": frame(None)}.get(FAULT) or frame(message)


def main():
    log({"type": "launch", "arguments": sys.argv[1:], "folder": str(Path.cwd())})
    if FAULT == "broken":
        sys.exit("Cannot open the main scene")
    if FAULT == "deaf":
        time.sleep(60)
    game = Game()
    with socket.create_connection(("127.0.0.1", int(ARGUMENTS["port"]))) as peer, peer.makefile("rb") as incoming:
        while header := incoming.read(4):
            request = json.loads(incoming.read(int.from_bytes(header, "little")))
            if request["type"] != "action" or game.steps < 2:
                log(request)
            if request["type"] == "close":
                time.sleep(60 if FAULT == "stubborn" else 0)
                return
            if request["type"] != "handshake":
                answer = getattr(game, request["type"])(request)
                peer.sendall(faulty(answer) if FAULT and game.steps == FAULT_AT else frame(answer))


main()
