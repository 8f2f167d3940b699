"""The environment in which a trained agent is scored, filmed or recorded."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from gearstick.api.env_arguments import agent_arguments
from gearstick.api.policies import Policies
from gearstick.api.trust import NEEDS_TRUST, check_named_env
from gearstick.core import ConfigError
from gearstick.envs import Adapter, EnvConfig


class AgentEnv:
    """`given` and `kwargs` are what `train` had. A pickle, like a saved agent, keeps only what the run has stored."""

    def __init__(self, policies: Policies, given: Any, kwargs: Mapping[str, Any] | None) -> None:
        self._policies, self.given, self.kwargs = policies, given, kwargs

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"given": None, "kwargs": None}

    def source(self, env: Any) -> Any:
        """The environment that the caller gives now, or gave to `train`, or else the one that the run names."""
        for given in (env, self.given):
            if given is not None:
                return given
        run = self._policies.checkpoint.run
        if not isinstance(run.get("env"), str):
            raise ConfigError(
                "This agent's environment has no name by which to make it again. "
                "Pass it (`env=`), as in agent.evaluate(env)."
            )
        check_named_env(run["env"], needs_trust=run.get(NEEDS_TRUST, False))
        self.given = run["env"]
        return self.given

    def arguments(self, env: Any, env_kwargs: Any) -> dict[str, Any]:
        self.source(env)  # Checking stored arguments may import it, so it is checked first.
        return agent_arguments(self._policies.checkpoint, held=self.kwargs, given=env_kwargs, env=env)

    @contextmanager
    def opened(
        self,
        env: Any,
        seed: int,
        kwargs: Mapping[str, Any],
        *,
        copies: int | None = None,
        usual_copies: int = 1,
        render: bool = False,
        opposed: bool = False,
        simulations: int | None = None,
    ) -> Iterator[Adapter]:
        """Without `copies` there are `usual_copies`, if the source can make them. `opposed` makes teams."""
        policies = self._policies
        codecs = {behavior: policies.codec(behavior) for behavior in policies.networks}
        roles = policies.role_rules(opposed=opposed)
        config = EnvConfig(self.source(env), copies, usual_copies, seed, render, roles, trained=codecs, kwargs=kwargs)
        config = replace(config, searched=bool(policies.simulations(simulations)))
        with closing(config.open()) as opened:
            for behavior, codec in opened.codecs.items():
                if behavior not in codecs:
                    raise ConfigError(
                        f"The environment needs a policy for {behavior!r}, but this agent has {', '.join(codecs)}. "
                        "Use an environment with the agents that it was trained with."
                    )
                codecs[behavior].check_compatible(codec)
            yield opened
