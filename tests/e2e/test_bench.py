"""The benchmark's harness, with stand-ins for the roofline program and for llama.cpp's."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest
import torch
import transformers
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
            request = {"pid": os.getpid(), "prompt": body["prompt"], "model": MODEL}
            print(json.dumps(request), file=log)
        if body["prompt"][0] >= 300:  # not the warm-up
            advance_clock(2 if FORK else 3 if "Q8_0" in MODEL else 1)
            time.sleep(float(os.environ.get("JOB_SECONDS", 0)))
        else:
            advance_clock(100)
        self.do_GET()
        count = body["n_predict"] - int(os.environ.get("TOKENS_SHORT", 0))
        self.wfile.write(json.dumps({"tokens_predicted": count}).encode())

FORK = not os.path.dirname(sys.argv[0]).endswith("mainline")
if "--help" in sys.argv:
    print("  -rtr,  --run-time-repack" if FORK else "  -fa,  --flash-attn")
    sys.exit()
assert ("-rtr" in sys.argv) == FORK and "-mqkv" not in sys.argv
MODEL = open(sys.argv[sys.argv.index("-m") + 1], "rb").read(4).decode()
advance_clock(1000)
time.sleep(float(os.environ.get("LOAD_SECONDS", 0)))
port = int(sys.argv[sys.argv.index("--port") + 1])
http.server.HTTPServer(("127.0.0.1", port), Handler).serve_forever()
"""
QUANTIZER = """
import os, sys

source, target, kind = sys.argv[1:]
assert open(source, "rb").read(4) == b"GGUF" and "QUANTIZED_ALREADY" not in os.environ
open(target, "w").write(kind)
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
def programs():
    """The folder of the stand-ins. Its `llama-server` is the fork's."""
    programs = Path("bin").resolve()
    (programs / "mainline").mkdir(parents=True)
    for name, source in {
        "llama-server": SERVER,
        "mainline/llama-server": SERVER,
        "mainline/llama-quantize": QUANTIZER,
        "roofline": "print('9 GFLOP/s, 9 GB/s')",
    }.items():
        (programs / name).write_text(f"#!{sys.executable}\n{source}")
        (programs / name).chmod(0o755)
    (programs / "sitecustomize.py").write_text(CLOCK)
    Path("clock").touch()
    return programs


@pytest.fixture
def script(folder, programs):
    """Runs a script of bench/, and gives its standard output."""

    def run(name, *flags, **variables):
        command = [sys.executable, ROOT / "bench" / name, "--chorus", BUILD / "chorus"]
        command += ["--folder", folder, *flags]
        env = os.environ | {"PATH": str(programs), "SERVER_LOG": os.path.abspath("server.log")}
        env |= {"PYTHONPATH": str(programs), "CLOCK": os.path.abspath("clock"), **variables}
        return subprocess.check_output(command, env=env, text=True, timeout=600)

    return run


@pytest.fixture
def bench(script, programs):
    """Runs the benchmark, and gives the saved results."""

    def run(*flags, **variables):
        usual = ["--roofline", programs / "roofline", "--json", "out.json"]
        usual += ["--shape", "tiny", "--emulated", "--no-start", "--workloads", "single"]
        usual += ["--peers", "llama.cpp", "ik_llama.cpp", "vllm", "openvino"]
        script("run.py", *usual, *flags, **variables)
        return json.loads(Path("out.json").read_text())

    return run


def table_rows(output):
    rows = (line[2:-2].split(" | ") for line in output.splitlines() if line.startswith("| "))
    return {name: cells for name, *cells in rows}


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
    assert trials(result)["llama.cpp"] == "missing"  # the fork doesn't pass for it
    assert result["peer"] == 2  # neither loading nor the warm-up counts
    assert result["chorus"] > 0
    last = [r["prompt"][0] for r in served() if r["pid"] == served()[-1]["pid"]]
    assert len(last) == len(set(last)) == 2 + 1 + 3  # the warm-up, the trial and the turns
    assert_servers_have_ended()
    assert "s, ik_llama.cpp |" in (folder / "throughput.md").read_text()
    assert "llama.cpp" in "".join(ElementTree.parse(folder / "throughput.svg").getroot().itertext())


def test_a_slow_peer_is_cut_off_in_its_job_and_not_while_it_loads(bench):
    (result,) = bench("--peer-timeout", "0.5", LOAD_SECONDS="1", JOB_SECONDS="1000")
    assert trials(result)["ik_llama.cpp"] == "cut off at 0.5 s"
    assert result["peer"] == "none"
    assert_servers_have_ended()


def test_a_peer_that_does_less_work_gets_no_figure(bench):
    (result,) = bench(TOKENS_SHORT="1")
    assert trials(result)["ik_llama.cpp"] == "failed"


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


def test_quantised_weights_meet_the_fastest_peer_at_the_same_bits(script, programs):
    flags = ["--shapes", "tiny", "--emulated", "--workloads", "single", "--repeats", "2"]
    path = f"{programs}:{programs / 'mainline'}"
    script("quantized.py", *flags, "--convert-only", "--peers", "llama.cpp", PATH=path)
    Path("server.log").unlink()

    rows = table_rows(script("quantized.py", *flags, PATH=path, QUANTIZED_ALREADY="1"))
    assert rows["Fastest peer at 8 bits"] == ["2.00 s, ik_llama.cpp"]
    assert rows["Fastest peer at 4 bits"] == ["1.00 s, llama.cpp"]
    assert rows["One run: llama.cpp, Q8_0"] == ["3.00 s"]
    assert rows["One run: openvino, int4 weights"] == ["missing"]
    for ratio in ("**bf16 / int8**", "**Fastest peer / int4**"):
        assert float(rows[ratio][0].removesuffix("×")) > 0
    assert [request["model"] for request in served()[-4:]] == ["Q8_0", "Q4_0"] * 2
    assert_servers_have_ended()


def test_quality_scores_the_second_half_of_each_window(script, bench, folder):
    bench("--repeats", "1", "--peers")  # writes the model
    model, text = folder / "tiny", (ROOT / "LICENSE").read_text() * 3
    Path("text").write_text(text)
    flags = ["--models", model, "--text", "text", "--windows", "2", "--modes", "int4-a16"]
    rows = table_rows(script("quality.py", *flags))

    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(model / "tokenizer.json"))
    ids = torch.tensor(tokenizer.encode(text)[:1024]).view(2, 512)
    labels = ids.masked_fill(torch.arange(512) <= 256, -100)
    network = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    expected = math.exp(network(ids, labels=labels).loss.item())
    bits, perplexity, *_ = rows["chorus, bf16"]
    assert float(perplexity) == pytest.approx(expected, rel=5e-4)
    assert float(bits) == pytest.approx(16, rel=0.05)

    fewer_bits, other, increase, _ = rows["chorus, `--quantize int4 --no-quantize-activations`"]
    assert float(fewer_bits) < float(bits)
    percent = 100 * (float(other) / float(perplexity) - 1)
    assert float(increase.partition("%")[0]) == pytest.approx(percent, abs=0.006)
    assert rows["llama.cpp"][1].startswith("PATH lacks convert_hf_to_gguf.py")


def test_tokens_that_only_one_run_lists_join_the_tail_of_the_divergence():
    base, other = {"a": 0.5, "b": 0.3, "c": 0.1}, {"b": 0.6, "a": 0.1, "d": 0.05}
    logs = [{token: math.log(p) for token, p in listed.items()} for listed in (base, other)]
    command = [sys.executable, "-Bc", f"import quality; print(quality.divergence(*{logs}))"]
    expected = sum(p * math.log(p / q) for p, q in [(0.5, 0.1), (0.3, 0.6), (0.2, 0.3)])
    assert float(subprocess.check_output(command, cwd=ROOT / "bench")) == pytest.approx(expected)
