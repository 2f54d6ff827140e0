"""A Ray cluster of two nodes on this machine, each with a cache of its own."""

import os
import shutil
import sys
import threading
import time
from pathlib import Path

import pytest

import cbirbench
from cbirbench.runner import run, scheduler
from support import loss_plugin, stored_codes

os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}  # loopback only
os.environ |= {"RAY_worker_niceness": "0"}  # or its workers starve on a busy machine
ray = pytest.importorskip("ray")

HELD_ON_THE_SECOND_NODE = """
import time
if os.environ["CBIRBENCH_CACHE"].endswith("second"):
    pathlib.Path(os.environ["CBIRBENCH_CACHE"], "busy").touch()
    time.sleep(300)
return (outputs.z - torch.rand_like(outputs.z) - batch.labels[:, None]).square().mean() * cluster_constants.WEIGHT
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Ray has clusters of several nodes only on Linux")
def test_a_grid_outlives_a_node_and_equals_a_serial_run(tmp_path, small, monkeypatch):
    from ray.cluster_utils import Cluster

    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "cluster_constants.py").write_text("WEIGHT = 2")
    plugin = loss_plugin(tmp_path / "code" / "p.py", "mine", HELD_ON_THE_SECOND_NODE)
    plugin.write_text("import cluster_constants" + plugin.read_text())
    options = small | {"plugin": plugin, "repeats": 3}
    methods = ["mine", "haqdh", "sre-cbir:mask_size=16"]
    cbirbench.run(methods, **options, out="serial")

    cluster, nodes, killed = Cluster(), [], []
    for name in ("first", "second"):
        with monkeypatch.context() as node:
            node.setenv("CBIRBENCH_CACHE", str(tmp_path / name))
            sizes = {"num_cpus": 1, "object_store_memory": 10**8}
            nodes.append(cluster.add_node(include_dashboard=False, **sizes))

    def kill_the_second_node():
        deadline = time.monotonic() + 120
        while not (tmp_path / "second" / "busy").exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        killed.append((tmp_path / "second" / "busy").exists())
        cluster.remove_node(nodes[1], allow_graceful=False)

    def trials_without_the_plugins_files(*arguments):
        """Real nodes would lack these files while this machine still had them, so their removal is no edit."""
        shutil.rmtree(tmp_path / "code")
        monkeypatch.setattr(scheduler, "edited_file", lambda *arguments, **options: None)

    monkeypatch.setattr(run, "run_trials", trials_without_the_plugins_files)
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    killer = threading.Thread(target=kill_the_second_node, daemon=True)
    try:
        killer.start()
        cbirbench.run(methods, **options, executor="ray", out="cluster")
        killer.join()
    finally:
        ray.shutdown()
        cluster.shutdown()
    assert killed == [True] and stored_codes("cluster") == stored_codes("serial") and len(stored_codes("serial")) == 9
    assert {path.name for path in Path("first").glob("*images/*/[0-9]*")} == {"16", "32"}


def test_with_no_address_a_cluster_is_started_and_stopped(small, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    for executor in ("ray", "local"):  # the masks' size is new to the cache, which the node shares with this process
        cbirbench.run(["dsh", "sre-cbir:mask_size=24"], **small, executor=executor, out=executor)
    assert stored_codes("ray") == stored_codes("local") and not ray.is_initialized()
