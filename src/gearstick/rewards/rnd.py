"""Random network distillation (Burda et al. 2019): a bonus for reaching observations that have seldom been seen."""

from torch import Tensor, nn

from gearstick.compiler.context import Context
from gearstick.maths import masked_mean
from gearstick.networks import Policy
from gearstick.networks.layers import dense
from gearstick.rewards.model import Novelty, RowPairs
from gearstick.settings import RNDSettings


class RND(Novelty):
    def __init__(self, policy: Policy, settings: RNDSettings, context: Context) -> None:
        super().__init__(policy, settings, context)
        self.next = self.inputs.columns
        self.target = self.new_encoder().requires_grad_(False)
        # It ends in a linear layer. A unit that an activation has shut off would leave its state novel for ever.
        self.predictor = nn.Sequential(self.new_encoder(), dense(self.target.size, self.target.size))
        self.optimise(self.predictor)

    def score(self, batch: RowPairs) -> Tensor:
        features = self.inputs(batch.next)
        return (self.predictor(features) - self.target(features)).square().sum(-1)

    def loss(self, batch: RowPairs, valid: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        loss = masked_mean(self.score(batch), valid)
        return loss, {"rnd_loss": loss}
