"""The benchmark's harness, with stand-ins for the roofline program and for `llama-server`."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest
from support.machine import BUILD, FAST_BF16, ROOT

pytestmark = [
    pytest.mark.slow("bench"),
    pytest.mark.xdist_group("bench"),
    pytest.mark.skipif(BUILD.name == "sanitizers", reason="it tests only Python"),
]

SERVER = """
import http.server, json, os, sys, time

def advance_clock(seconds):
    with open(os.environ["CLOCK"], "a") as clock:
        print(seconds, file=clock)

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with open(os.environ["SERVER_LOG"], "a") as log:
            print(json.dumps({"pid": os.getpid(), "prompt": body["prompt"]}), file=log)
        if body["prompt"][0] >= 300:  # not the warm-up
            advance_clock(2)
            time.sleep(float(os.environ.get("JOB_SECONDS", 0)))
        else:
            advance_clock(100)
        self.do_GET()
        count = body["n_predict"] - int(os.environ.get("TOKENS_SHORT", 0))
        self.wfile.write(json.dumps({"tokens_predicted": count}).encode())

if "--help" in sys.argv:
    print("  -rtr,  --run-time-repack")
    sys.exit()
assert "-rtr" in sys.argv and "-mqkv" not in sys.argv
advance_clock(1000)
time.sleep(float(os.environ.get("LOAD_SECONDS", 0)))
port = int(sys.argv[sys.argv.index("--port") + 1])
http.server.HTTPServer(("127.0.0.1", port), Handler).serve_forever()
"""
# The process that times a peer reads a clock that only the server advances.
CLOCK = """
import os, sys, time
from pathlib import Path

if any(word.endswith("peer_worker.py") for word in sys.orig_argv):
    time.perf_counter = lambda: sum(map(float, Path(os.environ["CLOCK"]).read_text().split()))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Keeps the model and its GGUF from test to test."""
    return tmp_path_factory.mktemp("bench")


@pytest.fixture
def bench(folder):
    """Runs the benchmark, and gives the saved results."""
    programs = Path("bin").resolve()
    programs.mkdir()
    for name, source in [("llama-server", SERVER), ("roofline", "print('9 GFLOP/s, 9 GB/s')")]:
        (programs / name).write_text(f"#!{sys.executable}\n{source}")
        (programs / name).chmod(0o755)
    (programs / "sitecustomize.py").write_text(CLOCK)
    Path("clock").touch()

    def run(*flags, **variables):
        command = [sys.executable, ROOT / "bench/run.py", "--chorus", BUILD / "chorus"]
        command += ["--roofline", programs / "roofline", "--folder", folder, "--json", "out.json"]
        command += ["--shape", "tiny", "--emulated", "--no-start", "--workloads", "single"]
        command += ["--peers", "llama.cpp", "vllm", "openvino", *flags]
        variables |= {"PATH": str(programs), "SERVER_LOG": os.path.abspath("server.log")}
        variables |= {"PYTHONPATH": str(programs), "CLOCK": os.path.abspath("clock")}
        subprocess.run(command, env=os.environ | variables, check=True, timeout=600)
        return json.loads(Path("out.json").read_text())

    return run


def served():
    return [json.loads(line) for line in Path("server.log").read_text().splitlines()]


def trials(result):
    return {trial["engine"]: trial["seconds"] for trial in result["trials"]}


def assert_servers_have_ended():
    for process in psutil.process_iter(["status"]):
        if process.pid in {request["pid"] for request in served()}:
            assert process.info["status"] in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)


def test_the_fastest_peer_takes_turns_on_prompts_that_it_has_not_seen(bench, folder):
    (result,) = bench()
    assert trials(result)["vllm"] == trials(result)["openvino"] == "missing"
    assert result["peer"] == 2  # neither loading nor the warm-up counts
    assert result["chorus"] > 0
    last = [r["prompt"][0] for r in served() if r["pid"] == served()[-1]["pid"]]
    assert len(last) == len(set(last)) == 2 + 1 + 3  # the warm-up, the trial and the turns
    assert_servers_have_ended()
    assert "s, llama.cpp |" in (folder / "throughput.md").read_text()
    assert "llama.cpp" in "".join(ElementTree.parse(folder / "throughput.svg").getroot().itertext())


def test_a_slow_peer_is_cut_off_in_its_job_and_not_while_it_loads(bench):
    (result,) = bench("--peer-timeout", "0.5", LOAD_SECONDS="1", JOB_SECONDS="1000")
    assert trials(result)["llama.cpp"] == "cut off at 0.5 s"
    assert result["peer"] == "none"
    assert_servers_have_ended()


def test_a_peer_that_does_less_work_gets_no_figure(bench):
    (result,) = bench(TOKENS_SHORT="1")
    assert trials(result)["llama.cpp"] == "failed"


def test_runs_resume_and_share_a_table(bench, folder):
    (single,) = bench("--repeats", "1")
    assert bench("--resume", "--workloads", "single", "mixed")[0] == single
    again, mixed = bench("--keep-trials")
    assert again["trials"] == single["trials"]
    assert (again["repeats"], mixed["workload"]) == (3, "mixed")
    assert "| `tiny` | `single` | `mixed` |" in (folder / "throughput.md").read_text()


@pytest.mark.parametrize("fast", [True, False])
def test_the_default_is_timed_beside_both_kinds_of_product(bench, folder, fast):
    flags = ["--compare-products", "--repeats", "1", "--peers"]
    (result,) = bench(*flags, **{FAST_BF16: str(int(fast))})
    assert result["bf16_by_default"] == fast
    both = result["by_arithmetic"]
    ratio = result["chorus"] / min(both["--bf16-products"], both["--no-bf16-products"])
    assert (
        f"| Default / the faster of those | {ratio:.2f}× ("
        in (folder / "throughput.md").read_text()
    )
