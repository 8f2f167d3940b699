"""Many search trees in one set of arrays."""

import numpy as np

from gearstick.maths.distribution import MASKED_LOGIT

NONE = -1


def unmasked(logits: np.ndarray) -> np.ndarray:
    return logits > MASKED_LOGIT / 2


class Trees:
    """Nodes 0 to B - 1 are the roots. Candidate k of node n is the edge n × K + k.

    Values and returns are those of the player who moves at the node. An edge whose step involves chance has a node for
    each outcome that has come up, and no `child`, so that every visit takes the step again.
    """

    def __init__(self, count: int, simulations: int, width: int) -> None:
        self.count, self.width, self.size = count, width, 0
        nodes = count * (simulations + 1)
        self.logits = np.zeros((nodes, width))  # the prior
        self.visits = np.zeros((nodes, width))
        self.returns = np.zeros((nodes, width))  # summed over the visits
        self.child = np.full(nodes * width, NONE)
        self.value = np.zeros(nodes)  # by the network
        self.edge_in = np.full(nodes, NONE)
        self.reward = np.zeros(nodes)  # on the way in, for the player who moved
        self.discount = np.zeros(nodes)  # of its value for that player: negative if the turn has changed
        self.edge_out = np.full(nodes, NONE)  # where the next simulation goes on, unless the episode has ended
        self.is_solved = np.zeros(nodes, bool)  # its value is exact, as after a termination
        self.has_chance = np.zeros(count, bool)

    def add(self, count: int) -> np.ndarray:
        """The numbers of that many new nodes."""
        self.size += count
        return np.arange(self.size - count, self.size)

    def set_estimates(self, nodes: np.ndarray, value: np.ndarray, logits: np.ndarray) -> None:
        """What the network says of new nodes."""
        self.value[nodes], self.logits[nodes] = value, logits
        # With no visits yet, every way to select takes the likeliest candidate.
        self.edge_out[nodes] = nodes * self.width + logits.argmax(-1)

    def contending(self, nodes: np.ndarray | slice) -> np.ndarray:
        """(..., K): the logits, with those masked that cannot be the best."""
        return self.logits[nodes]

    def onward(self, nodes: np.ndarray) -> np.ndarray:
        """The same, for the next simulation that passes these nodes."""
        return self.logits[nodes]

    def q(self, nodes: np.ndarray | slice) -> np.ndarray:
        """(..., K): each candidate's mean return, or 0 if it has had no visit."""
        return self.returns[nodes] / np.maximum(self.visits[nodes], 1)

    def descend(self, edges: np.ndarray) -> np.ndarray:
        """Follow `edges` (W,) down, until each has no child, or one in which the episode has ended."""
        while True:
            children = self.child[edges]
            onward = np.where(children == NONE, NONE, self.edge_out[children])
            if onward[onward.argmax()] == NONE:
                return edges
            edges = np.where(onward == NONE, edges, onward)

    def back_up(self, leaves: np.ndarray) -> np.ndarray:
        """Credit the paths to `leaves` (W,), no two of which share an edge. Returns the nodes that were passed."""
        nodes, value, edges, returns = leaves, self.value[leaves], [], []
        while len(nodes):
            value = self.reward[nodes] + self.discount[nodes] * value
            edges.append(self.edge_in[nodes])
            returns.append(value)
            parents = edges[-1] // self.width
            below_root = parents >= self.count
            nodes, value = parents[below_root], value[below_root]
        path = np.concatenate(edges)
        self.visits.ravel()[path] += 1
        self.returns.ravel()[path] += np.concatenate(returns)
        passed = path // self.width
        return passed[passed >= self.count]
