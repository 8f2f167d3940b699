"""A new algorithm in one file: reward-weighted regression (Peters and Schaal 2007), with no critic.

The policy is fitted to its own actions, each weighted by how well things went afterwards. Hybrid actions, masks,
bounds, images, checkpoints and export all come from the shared pieces.
"""

import numpy as np

import gearstick as gs
from gearstick.algorithms import ALGORITHMS, BaseAlgorithm
from gearstick.algorithms.defaults import network_defaults, run_defaults
from gearstick.experience import Rollout, Table, typed_step
from gearstick.experience.batches import mean_outputs
from gearstick.experience.rollout import standardised
from gearstick.maths import Action, discounted_sums
from gearstick.networks import Adam, Policy
from gearstick.settings import Hyperparameters
from gearstick.settings.fields import Real, setting


class RWRHyperparameters(Hyperparameters):
    temperature: Real = setting(1.0, "Lower copies only the best actions.", gt=0)


class RWR(BaseAlgorithm):
    Hyperparameters = RWRHyperparameters
    takes_rules = True  # The distribution draws and scores every action, so it can obey an environment's action_rules.

    @staticmethod
    def default_copies(steps):
        return 16

    @staticmethod
    def tuned_defaults(spec, steps):
        hyperparameters = {"buffer_size": 512, "batch_size": 64, "learning_rate": 3e-3}
        return run_defaults(steps) | {"hyperparameters": hyperparameters, "network_settings": network_defaults(spec)}

    @staticmethod
    def make_policy(spec, settings):
        if settings.network_settings.memory:
            raise gs.GearstickError("network_settings.memory is set, but rwr learns from single steps. Use 'ppo'.")
        return Policy(spec, settings.network_settings)

    def __init__(self, spec, settings, context):
        super().__init__(spec, settings, context)  # This makes the policy, its actor and the reward signals.
        self.experience = Rollout(Table(self.hyperparameters.buffer_size), settings, context.rng, epochs=2)
        self.to(context.device)
        self.optimiser = Adam([self.policy])
        self.learn = typed_step(context, self.gradient_step, "learn")

    def update(self, steps):
        rollout, table = self.experience, self.table
        if not rollout.due(steps):
            return None
        rewards = self.signals.rewards(table, rollout.rows) * table.complete[:, None]
        returns = discounted_sums(rewards, self.signals.discounts(table, rollout.rows), table["next"]).mean(1)
        weights = np.exp(np.minimum(standardised(returns, table.complete) / self.hyperparameters.temperature, 5))
        rate = self.learning_rate(steps / self.settings.max_steps)
        self.policy.inputs.observe(table.gather(self.policy.columns, rollout.rows))
        columns = [*self.policy.columns, *table.bounds, "discrete", "continuous"]
        return mean_outputs(self.learn(table.gather(columns, rows), weights[rows], rate) for rows in rollout.batches())

    def gradient_step(self, batch, weight, learning_rate):
        """Tensors in and out, with no branch on their values, so that it compiles."""
        distribution, _ = self.policy(batch)
        log_prob = distribution.score(Action(batch["discrete"], batch["continuous"])).log_prob.total()
        loss = -(weight * log_prob).mean()
        self.optimiser.minimise(loss, learning_rate)
        return {"policy_loss": loss}


ALGORITHMS["rwr"] = f"{__name__}:RWR"

if __name__ == "__main__":
    agent = gs.train("gearstick/Platform-v0", algorithm="rwr", steps=20_000)
    print(agent.evaluate())
