"""Tiny games with known answers, for `player.py`.

Every episode has STEPS decisions. The best return is 1, and each docstring gives that of a random policy.
Rewards are multiplied by the environment parameter `prize` (1 by default).
"""

import itertools
import math
import struct
import zlib

STEPS = 4
CHOICES = 3


def vector(values, name="", goal=False):
    return {
        "shape": [len(values)],
        "floats": {"data": values},
        "dimension_properties": [1],
        "observation_type": int(goal),
        "name": name,
    }


def one_hot(index):
    return [float(index == choice) for choice in range(CHOICES)]


def png(rows):
    """An 8-bit RGB file, from rows of bytes."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", len(rows[0]) // 3, len(rows), 8, 2, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row for row in rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


class Quiz:
    """Name the cue, one of three. Random: 1/3."""

    name = "Quiz"
    continuous_size, branches = 0, (CHOICES,)
    first_tick, period = 0, 1

    def __init__(self, world, slot):
        self.world, self.slot, self.id = world, slot, world.new_id()
        self.team = self.group_id = 0
        self.reward = self.group_reward = 0.0
        self.begin()

    def begin(self):
        self.age, self.episode_return = 0, 0.0
        self.ask()

    def ask(self):
        self.cue = self.world.random.randrange(CHOICES)

    def observe(self):
        return [vector(one_hot(self.cue))]

    def forbidden(self):
        return []

    def score(self, continuous, discrete):
        """From 0 to 1."""
        return float(discrete[0] == self.cue)

    def pay(self, amount):
        self.reward += amount
        self.episode_return += amount

    def act(self, continuous, discrete):
        self.pay(self.world.parameter("prize", 1.0) * self.score(continuous, discrete) / STEPS)
        self.age += 1
        self.ask()

    def after_all_acted(self):
        if self.age == STEPS:
            self.end()

    def end(self):
        self.world.end_episode(self, interrupted=False)
        self.begin()


class Hybrid(Quiz):
    """Name the cue, with one wrong choice masked; say the target's sign; match the target. Random: about 0.5."""

    name = "Hybrid"
    continuous_size, branches = 1, (CHOICES, 2)

    def ask(self):
        super().ask()
        self.target = self.world.random.choice((-0.5, 0.5))
        self.masked = (self.cue + self.world.random.randrange(1, CHOICES)) % CHOICES

    def observe(self):
        return [vector(one_hot(self.cue), "cue"), vector([self.target], "target")]

    def forbidden(self):
        return [choice == self.masked for choice in range(CHOICES)] + [False, False]

    def score(self, continuous, discrete):
        closeness = max(0.0, 1 - abs(continuous[0] - self.target))
        return ((discrete[0] == self.cue) + (discrete[1] == (self.target > 0)) + closeness) / 3


class Late(Quiz):
    """A quiz that appears on tick 20, decides on every other tick, and takes a new id each episode. Random: 1/3."""

    name = "Late"
    first_tick, period = 20, 2

    def end(self):
        super().end()
        self.id = self.world.new_id()


class Vanishing(Quiz):
    """Takes a new id at every step, and every other time sends no final record for the old one."""

    name = "Vanishing"

    def after_all_acted(self):
        if self.world.random.random() < 0.5:
            self.world.end_episode(self, interrupted=True)
        self.id = self.world.new_id()
        self.begin()


class Visual(Quiz):
    """Name the brightest colour of a 3×36×36 PNG, which suits every image encoder. Random: 1/3."""

    name = "Visual"
    pictures = tuple(png([bytes(255 * int(x) for x in one_hot(cue)) * 36] * 36) for cue in range(CHOICES))

    def observe(self):
        shape = {"shape": [3, 36, 36], "dimension_properties": [1, 2, 2]}
        return [shape | {"compression": 1, "png": self.pictures[self.cue], "name": "camera"}]


class Entities(Quiz):
    """Name the kind of the one marked entity, among one to four in a buffer sensor. Random: 1/3."""

    name = "Entities"

    def observe(self):
        random = self.world.random
        rows = [[1.0, *one_hot(self.cue)]]
        rows += [[-1.0, *one_hot(random.randrange(CHOICES))] for _ in range(random.randrange(4))]
        random.shuffle(rows)
        data = [*itertools.chain(*rows), *[0.0] * 4 * (4 - len(rows))]
        buffer = {"shape": [4, 4], "floats": {"data": data}, "dimension_properties": [4, 1], "name": "entities"}
        return [buffer, vector([self.age / STEPS], "clock")]


class Goal(Quiz):
    """The cue comes as a goal signal. Random: 1/3."""

    name = "Goal"

    def observe(self):
        return [vector([self.age / STEPS], "clock"), vector(one_hot(self.cue), "goal", goal=True)]


class Memory(Quiz):
    """The cue shows on the first step only, and is asked for on the last. Random, or without memory: 1/3."""

    name = "Memory"

    def ask(self):
        if self.age == 0:
            super().ask()

    def observe(self):
        return [vector([*one_hot(self.cue if self.age == 0 else None), self.age / STEPS])]

    def score(self, continuous, discrete):
        return STEPS * super().score(continuous, discrete) * (self.age == STEPS - 1)


class Group(Quiz):
    """Pairs that are paid only as a group, for the answers of both. Random: 1/3."""

    name = "Group"

    def __init__(self, world, slot):
        super().__init__(world, slot)
        self.group_id = slot // 2 + 1

    def pay(self, amount):
        for member in (self, self.world.agents[self.slot ^ 1]):
            member.group_reward += amount / 2
            member.episode_return += amount / 2


class Duel(Quiz):
    """Two teams. More right answers wins 1, fewer loses 1. The stat `Duel/Accuracy` goes from 1/3 to 1."""

    name = "Duel"

    def __init__(self, world, slot):
        super().__init__(world, slot)
        self.team = slot % 2

    def begin(self):
        super().begin()
        self.points = 0.0

    def pay(self, amount):
        self.points += amount

    def after_all_acted(self):
        if self.age < STEPS:
            return
        rival = self.world.agents[self.slot ^ 1]
        outcome = 0.0 if self.points == rival.points else math.copysign(1, self.points - rival.points)
        for agent, result in ((self, outcome), (rival, -outcome)):
            self.world.add_stat("Duel/Accuracy", agent.points)
            Quiz.pay(agent, result)
            agent.end()


SCENES = {kind.name.lower(): [kind] for kind in (Quiz, Hybrid, Vanishing, Visual, Entities, Goal, Memory, Group, Duel)}
SCENES["late"] = [Hybrid, Late]
