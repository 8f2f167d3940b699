"""`--ray`: hosts as Ray actors. Ray places them, carries their rollouts and restarts them."""

import faulthandler
import logging
import math
import sys
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

import torch

from gearstick.core import ConfigError, EnvError
from gearstick.envs.workers.hosting import portable_error
from gearstick.training.remote.host import EnvOpener, Host, PlayedTicks, PlayRequest

MOST_RESTARTS = 10
# A slow host reports this often, and so gets fresh weights.
_ROLLOUT_SECONDS = 1.0
_CLOSING_SECONDS = 10.0


class TimedHost:
    """A host in a process of its own. It exits if one step takes `timeout` seconds, so that it is started again."""

    def __init__(self, opener: EnvOpener, number: int, timeout: float) -> None:
        torch.set_num_threads(1)
        self._host, self._number, self._timeout = Host(opener, number), number, timeout

    def play(self, request: PlayRequest) -> PlayedTicks:
        began = monotonic()
        if request.actors and math.isfinite(self._timeout):
            faulthandler.dump_traceback_later(_ROLLOUT_SECONDS + self._timeout, exit=True, file=sys.__stderr__ or 2)
        played = self._host.play(request, lambda: monotonic() - began > _ROLLOUT_SECONDS)
        faulthandler.cancel_dump_traceback_later()
        played.error = played.error and portable_error(played.error, self._number)
        return played

    def close(self) -> None:
        self._host.close()


class Cluster:
    """Joins the cluster at `address`. It never starts one: that contacts addresses which the user has not named."""

    def __init__(self, address: str) -> None:
        if not isinstance(address, str) or address.strip() in ("", "local"):
            raise ConfigError(f"ray is {address!r}. Start a cluster with `ray start --head`, and give its HOST:PORT.")
        try:
            import ray
        except ImportError as error:
            raise ConfigError("`ray=` needs Ray. Install it with `pip install ray`.") from error
        self._ray, self._joined = ray, not ray.is_initialized()
        if self._joined:
            try:
                ray.init(address, logging_level=logging.ERROR)
            except (ConnectionError, ValueError, RuntimeError, ImportError) as error:
                raise ConfigError(f"Cannot join the Ray cluster at {address}: {str(error).splitlines()[0]}") from error
        self.cores = int(ray.cluster_resources().get("CPU", 0))
        self.count = 0
        self._actors: list[Any] = []
        self._playing: dict[Any, int] = {}  # in the order of their requests

    def start(self, openers: Sequence[EnvOpener], timeout: float) -> None:
        """One actor for each opener. One that takes `timeout` seconds over a step is replaced."""
        actor = self._ray.remote(
            # More actors than cores share them, which suits environments that mostly wait.
            num_cpus=min(math.floor(50 * self.cores / len(openers)) / 100, 1),
            scheduling_strategy="SPREAD",
            max_restarts=MOST_RESTARTS,
            max_task_retries=-1,
        )(TimedHost)
        self._actors = [actor.remote(opener, number, timeout) for number, opener in enumerate(openers)]
        self.count = len(openers)

    def request(self, host: int, request: PlayRequest) -> None:
        self._playing[self._actors[host].play.remote(request)] = host

    def collect(self, timeout: float) -> tuple[int, PlayedTicks] | None:
        done, _ = self._ray.wait(list(self._playing), timeout=timeout)
        if not done:
            return None
        host = self._playing.pop(done[0])
        try:
            return host, self._ray.get(done[0])
        except self._ray.exceptions.RayError as error:
            raise EnvError(
                f"Ray has given up on host {host}, which it restarts up to {MOST_RESTARTS} times. "
                f"Every node needs gearstick and the environment's imports.\n{error}"
            ) from error

    def close(self) -> None:
        actors, self._actors = self._actors, []
        with suppress(self._ray.exceptions.RayError):  # the cluster may be gone
            closing = [actor.close.options(max_task_retries=0).remote() for actor in actors]
            self._ray.wait(closing, num_returns=len(closing) or 1, timeout=_CLOSING_SECONDS)
            for actor in actors:
                self._ray.kill(actor)
        if self._joined:
            self._ray.shutdown()
