"""Watches and disturbs a job that is running, and looks into its journal."""

import contextlib
import json
import os
import signal
import struct
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
from support.cli import CHORUS, LOCAL_MPI, NO_GPU, chorus, command

JOURNAL = Path("out.jsonl.journal")
LOCK = Path("out.jsonl.journal.lock")
FIRST_LINE = b"chorus journal 1\n"
FRAME_HEADER = struct.Struct("<4sIII")
PATIENCE_SECONDS = 300  # only so that a job that hangs fails its test
RUN, ROW, PROGRESS = 2, 3, 4  # fields of journal.proto's Record


@contextlib.contextmanager
def running(*arguments, ranks=None, env=None, program=CHORUS):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    env = os.environ | LOCAL_MPI | (NO_GPU if program == CHORUS else {}) | (env or {})
    words = command(*arguments, ranks=ranks, program=program)
    with subprocess.Popen(words, **pipes, text=True, env=env) as job:
        try:
            yield job
        finally:
            job.terminate()


def ranks_of(job):
    ranks = {}
    for process in psutil.Process(job.pid).children(True):
        # One that is starting or ending shows no environment.
        with contextlib.suppress(psutil.Error, KeyError):
            if process.name() == "chorus":
                ranks[int(process.environ()["OMPI_COMM_WORLD_RANK"])] = process
    return [ranks[rank] for rank in sorted(ranks)]


def wait_until(job, condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the job runs on, and what is awaited never comes"
        assert job.poll() is None, job.stderr.read()
        time.sleep(0.01)


def errors_in(stderr):
    return [line for line in stderr.splitlines() if line.startswith("chorus: error")]


def status(code):
    return chorus("status", "out.jsonl", code=code).stdout


def export(code=75):
    done = chorus("status", "out.jsonl", "--export", "-", code=code)
    return [json.loads(line) for line in done.stdout.split("\n")[:-1]]


def run_record():
    return json.loads(Path("out.jsonl.run.json").read_text())


@dataclass
class Frame:
    begin: int
    end: int
    kind: int
    place: int | None


def read_varint(data, at):
    value = shift = 0
    while True:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return value, at


def frames(path=JOURNAL):
    """The whole frames of an undamaged journal, read as docs/long-jobs.md describes them."""
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return
    begin = len(FIRST_LINE)
    while begin + FRAME_HEADER.size <= len(data):
        marker, size, _, _ = FRAME_HEADER.unpack_from(data, begin)
        assert marker == b"\xffREC"
        payload = begin + FRAME_HEADER.size
        if payload + size > len(data):
            return
        kind, place = data[payload] >> 3, None
        if kind in (ROW, PROGRESS):
            # Past the record's length, and its key's tag and length. A place of 0 isn't written.
            key = read_varint(data, payload + 1)[1] + 2
            place = read_varint(data, key + 1)[0] if data[key - 1] and data[key] == 0x08 else 0
        yield Frame(begin, payload + size, kind, place)
        begin = payload + size


def finished_places(path=JOURNAL):
    return [frame.place for frame in frames(path) if frame.kind == ROW]


def has_partial_rows():
    unfinished = {frame.place for frame in frames() if frame.kind == PROGRESS}
    return bool(unfinished - set(finished_places()))


class Hold:
    """Pauses each replica of a job after `steps` steps, if the job has `env`.

    The job's time limit and heartbeat timeout don't expire until `disarm`."""

    def __init__(self, steps):
        self.path = Path("hold").resolve()
        self.env = {"CHORUS_TEST_HOLD": str(self.path)}
        self.release()
        self.path.write_text(str(steps))

    def held(self):
        """A file for each replica that has paused, also in earlier runs."""
        return list(self.path.parent.glob(f"{self.path.name}.*"))

    def wait(self, job, replicas=1):
        wait_until(job, lambda: len(self.held()) >= replicas)

    def release(self):
        for marker in self.held():
            marker.unlink()

    def disarm(self):
        """Paused replicas stay so, and later runs aren't held."""
        self.path.unlink()


@contextlib.contextmanager
def held(steps, *arguments, replicas=1, env=None, **options):
    """A job whose replicas have each run `steps` steps and no more, with its Hold."""
    hold = Hold(steps)
    with running(*arguments, env=(env or {}) | hold.env, **options) as job:
        hold.wait(job, replicas)
        yield job, hold


def stop_after_steps(steps, arguments, stop=signal.SIGTERM, ranks=None, **options):
    """Signals the last rank of a held job, and gives its log."""
    with held(steps, *arguments, ranks=ranks, **options) as (job, _):
        (ranks_of(job)[-1] if ranks else job).send_signal(stop)
        stderr = job.communicate(timeout=PATIENCE_SECONDS)[1]
    assert job.returncode == 75, stderr
    return stderr


def stop_after_rows(arguments, count, output_rows=None, env=None):
    """Runs `generate INPUT ...` on its first rows, through a pipe that stays open, and stops it."""
    lines = Path(arguments[1]).read_text().splitlines(keepends=True)[:count]
    samples = (
        json.loads(line).get("sampling", {}).get("n", 1) if line[0] == "{" else 1 for line in lines
    )
    output_rows = output_rows or sum(samples)
    with running("generate", "-", *arguments[2:], env=env) as job:
        job.stdin.writelines(lines)
        job.stdin.flush()
        wait_until(job, lambda: len(finished_places()) == output_rows)
        job.terminate()
        assert job.wait(timeout=60) == 75, job.stderr.read()
