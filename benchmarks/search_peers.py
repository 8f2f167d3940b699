"""The time of one simulation in other libraries, on the problem of `benchmarks.search`. It needs no gearstick."""

import importlib.util
import statistics
import time
from collections.abc import Callable

TREES, SIMULATIONS = 64, 32
STATES, INPUTS, ACTIONS, WIDTH = 4096, 84, 7, 128


def microseconds(search: Callable[[], object], simulations: int) -> str:
    search()
    rounds = []
    for _ in range(5):
        began = time.process_time()
        for _ in range(5):
            search()
        rounds.append((time.process_time() - began) / 5 / simulations * 1e6)
    return f"{statistics.median(rounds):.1f} µs ({min(rounds):.1f} to {max(rounds):.1f}) a simulation"


def open_spiel() -> str:
    """One tree of its Connect Four, with a constant in place of a network."""
    import pyspiel
    from open_spiel.python.algorithms import mcts

    class Constant(mcts.Evaluator):
        def evaluate(self, state):
            return [0.0, 0.0]

        def prior(self, state):
            return [(action, 1 / ACTIONS) for action in state.legal_actions()]

    game = pyspiel.load_game("connect_four")
    bot = mcts.MCTSBot(game, 2.0, SIMULATIONS, Constant(), solve=False, child_selection_fn=mcts.SearchNode.puct_value)
    return microseconds(lambda: [bot.step(game.new_initial_state()) for _ in range(TREES)], TREES * SIMULATIONS)


def mctx() -> str:
    """Gumbel search over the same table of states and networks of the same size, all compiled by JAX."""
    import jax
    import mctx

    key = jax.random.key(0)
    rows = jax.random.uniform(key, (STATES, INPUTS))
    shapes = [[(INPUTS, WIDTH), (WIDTH, WIDTH), (WIDTH, outputs)] for outputs in (ACTIONS, 1)]
    networks = [[jax.random.normal(key, shape) / shape[0] ** 0.5 for shape in layers] for layers in shapes]

    def evaluate(networks, states):
        logits, value = (jax.nn.relu(jax.nn.relu(rows[states] @ a) @ b) @ c for a, b, c in networks)
        return {"prior_logits": logits, "value": value[:, 0]}

    def step(networks, _, action, states):
        states = (7 * states + action + 1) % STATES
        outcome = {"reward": states % 3 - 1.0, "discount": jax.numpy.full(TREES, 0.99)}
        return mctx.RecurrentFnOutput(**outcome, **evaluate(networks, states)), states

    @jax.jit
    def search(networks, states):
        root = mctx.RootFnOutput(**evaluate(networks, states), embedding=states)
        return mctx.gumbel_muzero_policy(networks, key, root, step, SIMULATIONS).action_weights

    return microseconds(lambda: search(networks, jax.numpy.arange(TREES)).block_until_ready(), TREES * SIMULATIONS)


if __name__ == "__main__":
    for peer in (open_spiel, mctx):
        print(f"{peer.__name__}: {peer() if importlib.util.find_spec(peer.__name__) else 'not installed'}")
