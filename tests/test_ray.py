"""`sampan batch --ray` on real local clusters.

Ray listens on all interfaces and probes other addresses. So each test starts pytest again in namespaces of its own:
one for the network, with only loopback, and one for processes, whose end takes all of Ray's with it.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.sentences import assert_embeds, sentences, write_deployment
from support.servers import wait_until

pytestmark = pytest.mark.downloads

ROOT = Path(__file__).parents[1]
INSIDE = "SAMPAN_TEST_NAMESPACE"


def isolated(test):
    def run(request, tmp_path):
        if INSIDE in os.environ:
            assert [name for _, name in socket.if_nameindex()] == ["lo"]
            return test(tmp_path)
        user = ["--map-root-user"] if os.geteuid() else []
        unshare = ["unshare", *user, "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        again = [
            sys.executable,
            "-m",
            "pytest",
            "-m",
            "downloads",
            "--basetemp",
            tmp_path / "inner",
            request.node.nodeid,
        ]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        environment["HOME"] = str(tmp_path)  # where Ray keeps its cluster's token
        environment |= {INSIDE: "1", "RAY_USAGE_STATS_ENABLED": "0", "PATH": f"{os.environ['PATH']}:/usr/sbin"}
        script = 'ip link set lo up && "$@"'
        subprocess.run([*unshare, "sh", "-c", script, "-", *again], cwd=ROOT, env=environment, timeout=600, check=True)

    return run


@contextmanager
def started(folder, *arguments):
    command = [sys.executable, "-m", "sampan", "batch", *map(str, arguments), "--json"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as job:
        try:
            yield job
        finally:
            job.kill()


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@isolated
def test_a_killed_actor_and_then_a_killed_job(folder):
    import ray

    texts, output = sentences(1500), folder / "out.jsonl"
    texts[17] = "poison"
    (folder / "texts.txt").write_text("\n".join(texts))
    with started(folder, write_deployment(folder), "texts.txt", "-o", output, "--ray", "127.0.0.1:9") as job:
        assert job.wait(60) == 1  # nothing listens there
    address = ray.init("local", num_cpus=2, include_dashboard=False).address_info["gcs_address"]
    arguments = write_deployment(folder), "texts.txt", "-o", output, "--ray", address, "--window", "10", "--resume"

    def written():
        return output.read_bytes().count(b"\n") if output.exists() else 0

    def actors():
        table = ray._private.state.actors().values()
        return [actor for actor in table if "SampanActor" in actor["ActorClassName"] and actor["State"] == "ALIVE"]

    with started(folder, *arguments, "--workers", "2") as job:
        wait_until(lambda: job.poll() is not None or (written() and len(actors()) == 2))
        os.kill(actors()[0]["Pid"], signal.SIGKILL)
        at_kill = written()
        wait_until(lambda: written() > at_kill + 400)
        assert job.poll() is None
    kept = written()
    assert kept < len(texts)
    with started(folder, *arguments) as job:
        summary = json.loads(job.communicate()[0])
    assert (job.returncode, summary["resumed"], summary["failures"]) == (1, kept, 1)
    found = records(output)
    assert [(record["line"], record["input"]) for record in found] == list(enumerate(texts, 1))
    assert "index 9 is out of range" in found.pop(17)["error"]
    for record in found:
        assert_embeds(record, record["input"])


@isolated
def test_a_cluster_of_its_own_writes_what_threads_do(folder):
    (folder / "pictures").mkdir()
    for number in range(12):
        shutil.copy(ROOT / "models/seven.png", folder / f"pictures/{number}.png")
    (folder / "pictures/5.png").write_bytes(b"broken")
    for output, *flags in [("threads.jsonl",), ("ray.jsonl", "--ray")]:
        with started(folder, ROOT / "configs/digits.yaml", "pictures", "-o", output, "--window", "1", *flags) as job:
            assert json.loads(job.communicate()[0])["failures"] == job.returncode == 1
    assert records(folder / "ray.jsonl") == records(folder / "threads.jsonl")
