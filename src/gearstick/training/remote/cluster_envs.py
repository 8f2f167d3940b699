"""The two things that other processes can host: shares of an environment's copies, and Unity players."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from gearstick.core import ConfigError, Env
from gearstick.envs import CodecEnv, EnvConfig
from gearstick.envs.names import resolve
from gearstick.envs.workers.hosting import EnvSummary, HostedEnv, PickledEnv
from gearstick.training.remote.cluster import Cluster
from gearstick.training.remote.processes import Processes
from gearstick.training.remote.remote_env import RemoteEnv
from gearstick.unity.options import PlayerOptions

if TYPE_CHECKING:
    from gearstick.unity.players import UnityPlayers


@dataclass(frozen=True)
class _Share:
    pickled: PickledEnv
    config: EnvConfig
    host: int
    hosts: int

    def open(self, life: int) -> Env:
        return self.pickled.open(self.config.share(self.host, self.hosts, life))

    def describe(self, env: CodecEnv) -> EnvSummary:
        return EnvSummary.of(env)


class ClusterCopies(RemoteEnv, HostedEnv):
    """With no `address` the hosts are processes of this machine.

    Without `hosts` there is one for each of the cluster's cores, as far as the copies go round.
    """

    def __init__(self, address: str | None, config: EnvConfig, hosts: int, timeout: float) -> None:
        # Resolved here, so that a user's file travels as code and need not exist on the other machines.
        pickled, config = PickledEnv.of(resolve(config.source)), replace(config, source=None)
        config.share(0, hosts or 1)  # Too few copies are refused before anything starts.
        cluster = Processes() if address is None else Cluster(address)
        descriptions: dict[int, EnvSummary] = {}
        try:
            if not hosts and isinstance(cluster, Cluster):
                hosts = max(min(cluster.cores, config.num_envs or config.default_num_envs), 1)
            cluster.start([_Share(pickled, config, host, hosts) for host in range(hosts)], timeout)
            RemoteEnv.__init__(self, cluster, config.seed, descriptions.__setitem__)
            self.wait_for_all()
            HostedEnv.__init__(self, [descriptions[host] for host in range(hosts)])
        except BaseException:
            cluster.close()
            raise
        self.on_description, self.host_count = self.admit, hosts
        self._pickled, self._config = pickled, config


@dataclass(frozen=True)
class _Player:
    options: PlayerOptions

    def open(self, life: int) -> Env:
        from gearstick.unity.players import UnityPlayers

        return UnityPlayers(self.options)

    def describe(self, env: "UnityPlayers") -> str | None:
        return env.package_version


class ClusterPlayers(RemoteEnv):
    """Stands in for `UnityPlayers`, with each player in an actor. The build must lie at one path on every node."""

    def __init__(self, address: str, options: PlayerOptions) -> None:
        if options.env.env_path is None:
            raise ConfigError("--ray runs built players, and cannot reach the Editor. Give a build with --env.")
        one_player = {"env_path": str(Path(options.env.env_path).absolute()), "num_envs": 1}
        each = replace(options, env=options.env.model_copy(update=one_player))
        if options.log_folder is not None:
            each = replace(each, log_folder=Path(options.log_folder).absolute())
        cluster = Cluster(address)
        # The players have a timeout of their own.
        cluster.start([_Player(replace(each, first_worker=host)) for host in range(options.env.num_envs)], math.inf)
        super().__init__(cluster, options.env.seed, self._note_version)
        self.package_version: str | None = None

    def _note_version(self, host: int, version: str | None) -> None:
        self.package_version = version or self.package_version
