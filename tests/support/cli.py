"""Runs the chorus command."""

import json
import os
import random
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from support.machine import BUILD

CHORUS = BUILD / "chorus"
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
if BUILD.name == "sanitizers":
    # Open MPI and UCX patch the memory functions that ASan has replaced, and don't free everything.
    MPIRUN += ["--mca", "memory", "^patcher", "-x", "UCX_MEM_EVENTS=no"]
    MPIRUN += ["-x", "ASAN_OPTIONS=detect_leaks=0"]
# All ranks are on this machine, so they need only shared memory.
LOCAL_MPI = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,sm"}
# The tests of the real program are for the CPU, also on a machine with a GPU.
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
DETAILS = ["--return-token-ids", "--return-log-probs"]


def command(*arguments, ranks=None, program=CHORUS):
    launcher = [*MPIRUN, "-n", ranks] if ranks else []
    return [str(word) for word in (*launcher, program, *arguments)]


def chorus(*arguments, ranks=None, code=0, stdin="", env=None, program=CHORUS):
    done = subprocess.run(
        command(*arguments, ranks=ranks, program=program),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=600,
        env=os.environ | LOCAL_MPI | (NO_GPU if program == CHORUS else {}) | (env or {}),
    )
    assert done.returncode == code, done.stderr
    assert "] RAW: " not in done.stderr  # Abseil's complaint about its misuse
    return done


def peak_bytes(*arguments):
    """A small parent measures it, since a child's peak starts at its parent's."""
    script = (
        "import os, sys; child = os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]);"
        "print(os.wait4(child, 0)[2].ru_maxrss)"
    )
    words = [sys.executable, "-S", "-c", script, *command(*arguments)]
    return 1024 * int(subprocess.run(words, capture_output=True, check=True).stdout.split()[-1])


def as_prompt(text):
    return json.dumps({"prompt": text}, separators=",:", ensure_ascii=False)


def write_rows(rows, path="in.jsonl"):
    """A string is a line as it is. Among objects, which a .jsonl file demands, it is a prompt."""
    rows = list(rows)
    if str(path).endswith(".jsonl") and any(not isinstance(r, str) or r[:1] == "{" for r in rows):
        rows = [as_prompt(r) if isinstance(r, str) and r[:1] != "{" else r for r in rows]
    lines = (row if isinstance(row, str) else json.dumps(row) for row in rows)
    Path(path).write_text("".join(line + "\n" for line in lines))
    return path


def read_rows(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


@dataclass
class Job:
    data: bytes
    rows: list
    record: dict
    stderr: str
    column: str = "response"

    def meta(self, key):
        return [row[f"{self.column}_meta"][key] for row in self.rows]

    @property
    def responses(self):
        return [row[self.column] for row in self.rows]


def run_job(name, model, rows, *flags, **options):
    """Runs a command from in.jsonl to out.jsonl."""
    arguments = [name, write_rows(rows), "out.jsonl", "--model", model, "--overwrite"]
    # Tests run side by side, where a job's idle threads would spin on the other tests' cores.
    if not {"--threads", "--config"} & set(map(str, flags)) and "program" not in options:
        arguments += ["--threads", 1]
    done = chorus(*arguments, *flags, **options)
    record = json.loads(Path("out.jsonl.run.json").read_text())
    column = {"generate": "response", "decide": "answers"}.get(name, name)
    return Job(Path("out.jsonl").read_bytes(), read_rows("out.jsonl"), record, done.stderr, column)


def generate(model, rows, *flags, **options):
    return run_job("generate", model, rows, *flags, **options)


def instruction_sets_with_fma(model):
    refusal = chorus("generate", "--model", model, "--instruction-set", "none", code=2).stderr
    names = re.search("this machine has (.*)", refusal)[1].split(", ")
    return [name for name in names if name != "sse2"]


def token_rows(lengths, seed=0, prefix=0):
    """Random prompts for the tiny vocabulary; every other one starts with the same `prefix`."""
    rng = random.Random(seed)
    shared = [rng.randrange(3, 521) for _ in range(prefix)]
    return [
        {"prompt_token_ids": shared * (i % 2) + [rng.randrange(3, 521) for _ in range(length)]}
        for i, length in enumerate(lengths)
    ]


def chat(*contents):
    """A row whose turns alternate between the user and the assistant."""
    roles = ["user", "assistant"]
    return {"messages": [{"role": roles[i % 2], "content": c} for i, c in enumerate(contents)]}
