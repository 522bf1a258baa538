"""An output's lock on an SMB share, and beside a job of the first release."""

import fcntl
import json
import socket
from pathlib import Path

import pytest
from support.cli import chorus, read_rows, write_rows
from support.jobs import LOCK, finished_places, running, status, wait_until
from support.machine import BUILD, built


@pytest.mark.skipif(BUILD.name == "sanitizers", reason="ASan must be the first library")
def test_an_output_on_an_smb_share(llama, monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", str(built("smb_locks")))
    again = ["generate", write_rows(["One", "Two"]), "out.jsonl", "--model", llama]
    with running("generate", "-", *again[2:]) as first:
        first.stdin.write("One\n")
        first.stdin.flush()
        wait_until(first, finished_places)
        wait_until(first, lambda: json.loads(LOCK.read_text())["renewals"] > 1)
        assert f"running, as process {first.pid} on " in status(code=75)
        assert f"process {first.pid} on " in chorus(*again, code=2).stderr
        first.kill()
    assert "was killed" in status(code=75)
    assert "counts as dead" not in chorus(*again).stderr
    assert len(read_rows("out.jsonl")) == 2 and not LOCK.exists()
    chorus("status", "out.jsonl", "--export", "out.csv")


def test_a_job_of_the_first_release_holds_its_output_with_flock():
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    note = {"host": socket.gethostname(), "boot": boot, "token": "t", "pid": 7, "time": 0}
    LOCK.write_text(json.dumps(note))
    with LOCK.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "running, as process 7" in status(code=75)
    assert "was killed" in status(code=75)
