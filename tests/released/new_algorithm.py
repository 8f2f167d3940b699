"""A new algorithm in one file: reward-weighted regression (Peters and Schaal 2007), with no critic.

The policy is fitted to its own actions, each weighted by how well things went afterwards. Hybrid actions, masks,
bounds, images, checkpoints and export all come from the shared pieces.
"""

import numpy as np
import torch
from torch import nn

import gearstick as gs
from gearstick.algorithms import ALGORITHMS, on_policy
from gearstick.algorithms.defaults import network_defaults, run_defaults
from gearstick.experience import NO_ROW, Table, rollout_minibatches
from gearstick.maths import Action, discounted_sums, scheduled
from gearstick.networks import Adam, Policy
from gearstick.rewards import Signals
from gearstick.settings import TRAINERS, Hyperparameters
from gearstick.settings.fields import Real, setting


class RWRHyperparameters(Hyperparameters):
    temperature: Real = setting(1.0, "Lower copies only the best actions.", gt=0)


class RWR(nn.Module):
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
        super().__init__()
        self.settings, self.rng, self.memory_size = settings, context.rng, 0
        self.table = Table(settings.hyperparameters.buffer_size)
        self.policy = self.make_policy(spec, settings)
        self.signals = Signals(self.policy, settings, context)
        self.to(context.device)
        self.optimiser = Adam([self.policy])
        noise = context.generator()
        self.act = context.step(lambda batch: self.policy.act(batch, noise), "act", batched=True)
        self.learn = context.step(self.gradient_step, "learn")

    def update(self, steps):
        table, h = self.table, self.settings.hyperparameters
        if table.transitions < h.buffer_size:
            return None
        rows, complete = np.arange(table.end), table["next"] != NO_ROW
        rewards = self.signals.rewards(table, rows) * complete[:, None]
        returns = discounted_sums(rewards, self.signals.discounts(table, rows), table["next"]).mean(1)
        weights = np.exp(np.minimum(on_policy.standardised(returns, complete) / h.temperature, 5))
        rate = scheduled(h.learning_rate_schedule, h.learning_rate, 0, steps / self.settings.max_steps)
        self.policy.inputs.observe(table.gather(self.policy.columns, rows))
        for chosen in rollout_minibatches(table, h.batch_size, None, 2, self.rng):
            batch = table.gather([*self.policy.columns, "discrete", "continuous"], chosen)
            metrics = self.learn(batch | {"weight": weights[chosen], "rate": np.array(rate, np.float32)})
        return {name: float(value) for name, value in metrics.items()}

    @torch.enable_grad()
    def gradient_step(self, batch):
        """Tensors in and out, with no branch on their values, so that it compiles."""
        distribution, _ = self.policy(batch)
        log_prob = distribution.score(Action(batch["discrete"], batch["continuous"])).log_prob.total()
        loss = -(batch["weight"] * log_prob).mean()
        self.optimiser.minimise(loss, batch["rate"])
        return {"policy_loss": loss}


TRAINERS["rwr"] = RWRHyperparameters
ALGORITHMS["rwr"] = f"{__name__}:RWR"

if __name__ == "__main__":
    agent = gs.train("gearstick/Platform-v0", algorithm="rwr", steps=20_000)
    print(agent.evaluate())
