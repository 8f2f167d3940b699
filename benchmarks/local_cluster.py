"""A real Ray cluster on this machine that can reach nothing outside it. Linux only.

With its usual settings a starting Ray node asks cloud metadata addresses and binds a routable one. So clusters are
started only in a network namespace that has nothing but loopback:

    python -m benchmarks.local_cluster MODULE [ARGUMENT...]
"""

import os
import runpy
import socket
import struct
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

# A process namespace too: when the program ends, so does every process of the cluster.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


def why_not_isolated():
    """None if a cluster can be isolated here."""
    try:
        tried = subprocess.run([*ISOLATED, "true"], capture_output=True, text=True)
    except OSError as error:
        return f"Ray cannot be isolated without Linux's unshare: {error}"
    return f"Ray cannot be isolated: {tried.stderr.strip()}" if tried.returncode else None


def _has_only_loopback():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def _bring_up_loopback():
    import fcntl

    set_flags, up_and_running = 0x8914, 0x41
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, set_flags, struct.pack("16sH22x", b"lo", up_and_running))


@contextmanager
def local_cluster(*cores):
    """One node for each number of `cores`. The first is the head."""
    assert _has_only_loopback(), "Run this through benchmarks.local_cluster."
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(
            HOME=home, RAY_TMPDIR=home, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0"
        )
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            for count in cores:
                cluster.add_node(num_cpus=count, resources={"TPU": 0}, include_dashboard=False)
            yield cluster
        finally:
            cluster.shutdown()


if __name__ == "__main__":
    if sys.argv[1] != "--inside":
        sys.exit(subprocess.call([*ISOLATED, sys.executable, "-m", __spec__.name, "--inside", *sys.argv[1:]]))
    assert _has_only_loopback()
    _bring_up_loopback()
    del sys.argv[:2]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
