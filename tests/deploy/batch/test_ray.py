"""`sampan batch --ray` on real local clusters.

By default Ray listens on all interfaces and probes other addresses. So each test starts pytest again in namespaces of
its own: one for the network, with only loopback, and one for processes, whose end takes all of Ray's with it.
"""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from support import ROOT
from support.sentences import assert_embeds, sentences, write_deployment
from support.servers import wait_until

pytestmark = pytest.mark.downloads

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
        # With this route Ray takes 127.0.0.2 for the machine's address, and listens as it would on a network.
        script = 'ip link set lo up && ip route add default dev lo src 127.0.0.2 && "$@"'
        subprocess.run([*unshare, "sh", "-c", script, "-", *again], cwd=ROOT, env=environment, timeout=600, check=True)

    return run


@contextmanager
def started(folder, *arguments, **environment):
    command = [sys.executable, "-m", "sampan", "batch", *map(str, arguments), "--json"]
    with subprocess.Popen(command, cwd=folder, env=os.environ | environment, stdout=subprocess.PIPE) as job:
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


@isolated
def test_parquet_to_an_array(folder):
    import numpy as np
    import pyarrow.parquet

    texts = sentences(40)
    pyarrow.parquet.write_table(pyarrow.table({"text": texts}), folder / "in.parquet")
    with started(folder, write_deployment(folder), "in.parquet", "-o", "v.npy", "--window", "4", "--ray") as job:
        assert job.wait(300) == 0
    for vector, text in zip(np.load(folder / "v.npy"), texts, strict=True):
        assert_embeds({"embedding": vector}, text)


@isolated
def test_a_cluster_of_its_own_is_closed_to_other_machines_and_users(folder):
    def listening(kinds):
        table = subprocess.run(["ss", "-Hlnp", kinds], capture_output=True, text=True, check=True).stdout
        return {row.split()[4]: row for row in table.splitlines()}

    (folder / "texts.txt").write_text("\n".join(sentences(1000)))
    output = folder / "out.jsonl"
    arguments = write_deployment(folder), "texts.txt", "-o", output, "--ray", "--window", "10"
    with started(folder, *arguments, RAY_AUTH_MODE="disabled") as job:
        wait_until(lambda: job.poll() is not None or (output.exists() and output.stat().st_size))
        job.send_signal(signal.SIGSTOP)  # so that the cluster stays
        ports = listening("-tu")
        assert {address.rpartition(":")[0] for address in ports} <= {"127.0.0.1", "[::1]", "[::ffff:127.0.0.1]"}
        [closed] = {Path(path).parents[3] for path in listening("-x")}
        assert closed.stat().st_mode & 0o777 == 0o700

        [(address, row)] = [(address, row) for address, row in ports.items() if "gcs_server" in row]
        environment = Path(f"/proc/{re.search(r'pid=([0-9]+)', row)[1]}/environ").read_text()
        token = re.search("RAY_AUTH_TOKEN=([0-9a-f]{64})", environment)[1]
        for file in [*closed.rglob("*"), *Path.home().glob(".ray/*"), *Path("/proc").glob("[0-9]*/cmdline")]:
            with suppress(FileNotFoundError, ProcessLookupError):
                assert not file.is_file() or token.encode() not in file.read_bytes(), file

        def ask(**variables):
            code = f"from ray._raylet import GcsClient; GcsClient('127.0.0.1:{address.rpartition(':')[2]}')"
            return subprocess.run([sys.executable, "-c", code], env=os.environ | variables, capture_output=True)

        assert b"AuthenticationError" in ask(RAY_AUTH_MODE="disabled").stderr
        assert ask(RAY_AUTH_TOKEN=token).returncode == 0
        job.send_signal(signal.SIGCONT)
        assert job.wait(300) == 0
    assert not closed.exists()
