"""Processes and Dask workers give what one process gives, also when some die."""

import os
import signal
import subprocess
import sys

import pytest
from distributed import LocalCluster

import netrule
from netrule.system.workers import Workers
from support.command_line import netrule_command
from support.repositories import BROKEN_TEXT, LFS_POINTER, write, write_caffe2, write_onnx


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    tree = tmp_path_factory.mktemp("tree")
    for number in range(60):
        write(tree / f"text/{number}/net.pbtxt", BROKEN_TEXT)
        write_onnx(tree / f"onnx/{number}.onnx", ["Identity", "Relu"] * (1 + number % 5))
    write(write_caffe2(tree / "pair") / "init_net.pb", LFS_POINTER)
    return tree


@pytest.fixture
def cluster():
    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(n_workers=2, silence_logs=100, **options) as cluster:
        yield cluster


def seen(audit):
    return list(audit.findings()), audit.models, audit.inventory, audit.counts


def test_processes_agree_with_one(tree):
    assert seen(netrule.audit(tree, jobs=2)) == seen(netrule.audit(tree, jobs=1))


def test_a_cluster_agrees_with_one_process_though_a_worker_is_killed(tree, cluster, tmp_path):
    expected, address = seen(netrule.audit(tree, jobs=1)), cluster.scheduler_address
    assert seen(netrule.audit(tree, cluster=address)) == expected
    victims = [cluster.workers[0].pid]

    def kill_midway(stage, done, total):
        if stage == "reading" and 0 < done < total and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    assert seen(netrule.audit(tree, cluster=address, progress=kill_midway)) == expected
    assert not victims
    write_caffe2(tmp_path / "in/a")
    (outcome,) = netrule.optimize_all(tmp_path / "in", tmp_path / "out", cluster=address)
    assert (outcome.status, outcome.ops_after) == ("written", 2)


def test_an_item_that_kills_its_worker_fails_alone():
    def double(items):
        if 5 in items:
            os.kill(os.getpid(), signal.SIGKILL)
        return [2 * item for item in items]

    with Workers(jobs=2) as workers:
        workers.start(8, 1)
        results = list(workers.map(double, [[0, 1], [2, 3], [4, 5], [6, 7]]))
    assert [batch for batch, result in results if result is None] == [[5]]
    assert sorted(n for _, result in results for n in result or ()) == [0, 2, 4, 6, 8, 12, 14]


ORPHANING = """
import os, signal, time
from netrule.system.workers import Workers

with Workers(jobs=2) as workers:
    workers.start(4, 1)
    for _ in workers.map(lambda batch: time.sleep(*batch), [[0], [600], [600]]):
        os.kill(os.getpid(), signal.SIGKILL)
"""


def test_workers_end_with_a_parent_that_is_killed():
    # The output's pipe closes only when the last process that inherited it has ended.
    done = subprocess.run([sys.executable, "-c", ORPHANING], capture_output=True, timeout=120)
    assert done.returncode == -signal.SIGKILL


def test_a_cluster_that_loses_all_workers_is_an_error(cluster, monkeypatch):
    with Workers(cluster=cluster.scheduler_address) as workers:
        monkeypatch.setattr("netrule.system.workers._CONNECT_SECONDS", 0.1)
        monkeypatch.setattr("netrule.system.workers._DESERTED_SECONDS", 0.1)
        cluster.sync(cluster.scheduler.retire_workers, n=2, close_workers=True)
        with pytest.raises(netrule.NetruleError, match="no_cluster"):
            list(workers.map(len, [[1]]))


def test_a_bad_address_is_an_error(tree):
    result = netrule_command("audit", tree, "--cluster", "nonsense://")
    assert (result.status, "no_cluster" in result.err) == (2, True)
