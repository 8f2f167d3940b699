"""The one run. A command opens the environment and the folder, says what it wants, and calls this."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import NamedTuple

from gearstick.algorithms import Context
from gearstick.core import BehaviorSpec, Env
from gearstick.reporting.saved_replay import SavedReplay
from gearstick.reporting.writer import RunWriter
from gearstick.storage.checkpoints import Checkpoint
from gearstick.storage.run_folder import RunFolder
from gearstick.training.advice.advising import Advising
from gearstick.training.hindsight import set_up_hindsight
from gearstick.training.interrupt import Interrupt
from gearstick.training.learner import Learner
from gearstick.training.loop import Loop, Observer
from gearstick.training.remote.remote_env import RemoteEnv
from gearstick.training.remote.thread import in_thread
from gearstick.training.spec import RunSpec
from gearstick.training.start import make_learner


class Outcome(NamedTuple):
    checkpoint: Checkpoint  # the policies as they stand
    signal: int | None  # the one that stopped the run early


def run(spec: RunSpec, env: Env, folder: RunFolder | None, observers: Sequence[Observer]) -> Outcome:
    """Train until every behaviour has finished. The `observers` hear of each event after the folder is up to date."""
    learners: dict[str, Learner] = {}
    if spec.inference:
        folder = None
    interrupt = Interrupt()
    advising = Advising(spec, env, folder, interrupt)
    with ExitStack() as stack:

        def add(behaviors: dict[str, BehaviorSpec]) -> None:
            for name, behavior in behaviors.items():
                plan = spec.plan(name, behavior)
                context = Context(plan.seed, spec.device, compile=spec.compile)
                learners[name] = make_learner(name, plan.spec, plan.settings, context, plan.start)
                stack.callback(learners[name].close)
                learners[name].algorithm.enter(env)
                if spec.inference:
                    learners[name].stop_learning()
                else:
                    set_up_hindsight(learners[name], env, spec.seed, stack)
                    advising.set_up(learners[name])
            # Only now that everything has been checked is anything written or deleted.
            if folder and behaviors:
                folder.begin(list(behaviors), only_these=spec.replaces_its_source)

        def learner_of(name: str, behavior: BehaviorSpec) -> Learner:
            if name not in learners:
                add({name: behavior})
            return learners[name]

        add(dict(env.behaviors))
        stack.enter_context(interrupt)
        threaded = spec.threaded or any(learner.settings.threaded for learner in learners.values())
        if threaded and not (spec.inference or isinstance(env, RemoteEnv)):
            env = stack.enter_context(closing(in_thread(env, spec.seed)))
        if isinstance(env, RemoteEnv):
            env.learners = learners
        writers = [RunWriter(folder, spec), SavedReplay(folder)] if folder else []
        loop = Loop(env, learner_of, [*writers, advising, *observers], interrupt)
        loop.endless, loop.evaluator = spec.inference, spec.evaluator
        loop.run()
        return Outcome(spec.snapshot(list(learners.values())).for_acting(), interrupt.signal)
