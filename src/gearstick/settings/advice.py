"""The `advice` block."""

from typing import Annotated, Literal

from gearstick.settings.fields import ANY_CASE, Block, Idle, Integer, Real, setting

MOST_ADVICE = 100_000  # steps that are saved and imitated


class AdviceSettings(Block):
    budget: Integer = setting(1000, "The most questions in the whole run, answered or not.", ge=0, le=MOST_ADVICE)
    method: Annotated[Literal["unsure", "qdp", "random"], ANY_CASE] = setting(
        "unsure", "Ask when unsure or at random, and clone the answers; or qdp, which is QDP-HRL."
    )
    ask_share: Real | None = setting(
        None, "The share of steps to ask about; null spends the budget in a tenth of the run, up to 0.25.", gt=0, le=1
    )
    replay_share: Real = setting(
        0.25, "With replay: the most of each batch that is kept for advised steps.", ge=0, lt=1
    )
    strength: Real = setting(1.0, "The learning rate on advice, as a multiple of the trainer's.", ge=0)
    fade_steps: Integer | None = setting(
        None, "That rate falls to zero over this many steps after the latest advice; null is max_steps / 5.", ge=1
    )
    window: Integer = setting(10, "qdp asks when the critics' gap is above its last this many.", ge=1, le=100_000)
    return_below: Real | None = setting(None, "qdp asks only while the episode's return so far is below this.")
    margin: Real = setting(0.05, "qdp values advice this far above the policy's action, in the critic's units.", ge=0)

    def idle_keys(self, *, uses_replay: bool) -> Idle:
        others = ("ask_share", "replay_share") if self.method == "qdp" else ("window", "return_below", "margin")
        for key in others:
            yield f"advice.{key}", f"advice.method is {self.method}"
        if not uses_replay:
            yield "advice.replay_share", "there is no replay"
