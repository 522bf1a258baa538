"""The faster ways between GPUs, and the self-check that lets a job go on without each."""

import json
import re
from pathlib import Path

import pytest
import tiny_models
from support.cli import DETAILS, chorus, generate, token_rows, write_rows
from support.emulator import CUDA, emulated, read_steps
from support.large_configs import config_only
from support.matrix import FULL_MATRIX
from support.models import assert_matches_transformers, random_model

LAYERS = 2
SMALL = dict(
    tiny_models.DENSE,
    num_hidden_layers=LAYERS,
    hidden_size=96,
    intermediate_size=64,
    num_attention_heads=3,
    num_key_value_heads=3,
    head_dim=16,
)
FLAGS = [*CUDA, *DETAILS, "--max-new-tokens", 4, "--ignore-eos", "--no-speculate"]
EAGER = "--no-cuda-graphs"
# The last MLP is then only for each row's last token, and sums into another buffer.
LAST_ONLY = "--skip-prompt-log-probs"
# On the emulated GPU a projection goes in halves from 128 rows on.
LONG = token_rows([70, 61])
# The self-check waits a tenth of this.
IMPATIENT = ["--distributed-timeout-minutes", 0.5]


@pytest.fixture(scope="module")
def dense(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("dense")
    return random_model(folder, tiny / "llama", "llama", **SMALL, mlp_bias=True)


@pytest.fixture(scope="module")
def sparse(tmp_path_factory, tiny):
    """It has a shared expert too."""
    settings = dict(SMALL, moe_intermediate_size=32, shared_expert_intermediate_size=32)
    settings |= dict(num_experts=4, num_experts_per_tok=2, layer_types=["full_attention"] * LAYERS)
    folder = tmp_path_factory.mktemp("sparse")
    return random_model(folder, tiny / "llama", "qwen3_5_moe_text", **settings)


def run(model, rows, ranks, *flags, **settings):
    return generate(model, rows, *FLAGS, *flags, ranks=ranks, **emulated(**settings))


def assert_is_right(model):
    assert_matches_transformers(model, "out.jsonl", "--dtype", "bf16", "--greedy")


def spans(name):
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    return [event["args"] for event in events if event["ph"] == "X" and event["name"] == name]


@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_every_all_reduce_of_a_step_is_in_the_window(request, kind):
    model = request.getfixturevalue(kind)
    # It strikes only at a multiple of 32 values, which spares the check of plain collectives.
    job = run(model, LONG, 2, "--tp", 2, LAST_ONLY, nccl_fault="wrong:1:sum-outside-window")
    assert "goes on without" not in job.stderr
    assert_is_right(model)


def test_one_half_is_summed_while_the_other_is_multiplied(dense):
    run(dense, LONG, 2, "--tp", 2, EAGER, LAST_ONLY, trace="trace-%p")
    assert_is_right(dense)
    prefill, *decodes = read_steps(next(Path().glob("trace-*")))
    letters = {"library cublasLtMatmul": "p", "library ncclAllReduce": "S"}
    order = ["".join(letters.get(line, "") for line in step) for step in (prefill, decodes[0])]
    # The embedding; attention's input, and its output in halves; an MLP for each half; the head.
    # For two rows, the MLP's first product is our own kernel.
    assert order[0] == "S" + "p" + "pSpS" + "ppSppS" + "p" + "pSpS" + "pS" + "p"
    assert order[1] == "S" + "ppSpS" * LAYERS + "p"


@pytest.mark.parametrize("mode", ["--deterministic", "--no-deterministic"])
@pytest.mark.parametrize(("ranks", "layout"), [(3, []), (2, ["--sequence-parallel"])])
def test_halves_in_each_mode(dense, mode, ranks, layout):
    rows = token_rows([90, 90, 81] if layout else [70, 61])
    job = run(dense, rows, ranks, "--tp", ranks, mode, EAGER, *layout, "--trace", "trace.json")
    assert spans("Rejoin")
    if mode == "--deterministic":
        assert job.data == run(dense, rows, None, mode).data
    else:
        assert_is_right(dense)


@pytest.mark.parametrize(("mode", "routes"), [("--deterministic", 1), ("--no-deterministic", 2)])
def test_a_token_goes_only_to_the_ranks_of_its_experts(sparse, mode, routes):
    flags = ["--ep", 4, mode, "--max-new-tokens", 1, "--trace", "trace.json"]
    generate(sparse, token_rows([40]), *flags, "--max-batch-tokens", 40, ranks=4)
    # Each rank has one expert. The last layer has one token. A route has 8 bytes.
    parcels = 2 * (40 * (LAYERS - 1) + 1)
    there_and_back = 2 * 4 * SMALL["hidden_size"] + 8 * routes
    assert sum(span["bytes"] for span in spans("Exchange")) == parcels * there_and_back
    # Full steps on all ranks would need two rounds. The others' room lets this one go at once.
    assert len(spans("Exchange")) == 4 * 2 * LAYERS
    assert not [span for span in spans("AllGather") if span["group"] == "experts"]


def test_later_stages_keep_the_bytes(dense):
    rows = token_rows([5, 9, 3, 7])
    job = run(dense, rows, 2, "--pp", 2, "--deterministic", "--max-batch-tokens", 8)
    assert "goes on without" not in job.stderr
    assert job.data == run(dense, rows, None, "--deterministic").data


WINDOWS, OVERLAP = "symmetric windows", "overlapped collectives"
PARCELS, AHEAD = "direct sends to experts", "queueing ahead in later stages"


@pytest.mark.parametrize(
    ("fault", "flags", "link", "reason"),
    [
        ("no-window:1", ["--tp", 2], WINDOWS, "rank 1: NCCL's settings"),
        ("window-error:1", ["--tp", 2], WINDOWS, "failed to register"),
        ("wrong:1:window-in-graph", ["--tp", 2], WINDOWS, "rank 1: an all-reduce in a graph"),
        ("wrong:0:large-window", ["--tp", 2], WINDOWS, "an all-reduce: row 1023 of 1024"),
        ("hang:1:window-in-graph", ["--tp", 2, *IMPATIENT], WINDOWS, "waited 3 s"),
        ("wrong:1:second-stream", ["--tp", 2, EAGER], OVERLAP, "rank 1: a projection"),
        ("wrong:1:uneven-group", ["--ep", 2, EAGER], PARCELS, "a layer of experts"),
        pytest.param(
            "error:0:uneven-group",
            ["--ep", 2, "--deterministic", *IMPATIENT],
            PARCELS,
            "NCCL failed",
            marks=FULL_MATRIX,
        ),
        ("wrong:1:queued-receive", ["--pp", 2], AHEAD, "rank 1: hidden states"),
    ],
)
def test_a_job_goes_on_without_what_fails(dense, sparse, fault, flags, link, reason):
    """The fault stays, so a job that used the link after all would be wrong, or hang."""
    model = sparse if "--ep" in flags else dense
    job = run(model, LONG, 2, *flags, nccl_fault=fault)
    assert re.search(f"notice: the job goes on without {link}: .*{reason}", job.stderr), job.stderr
    assert_is_right(model)


@FULL_MATRIX
def test_all_groups_connect_anew_after_a_hang_in_one(sparse):
    flags = ["--tp", 2, "--pp", 2, "--ep", 2, EAGER, *IMPATIENT]
    job = run(sparse, LONG, 4, *flags, nccl_fault="hang:1:queued-receive")
    assert re.search(f"goes on without {AHEAD}: .*waited 3 s", job.stderr)
    assert_is_right(sparse)


def test_the_user_can_turn_windows_off(dense):
    options = emulated({"NCCL_WIN_ENABLE": "0"}, nccl_fault="stuck:1:window")
    job = generate(dense, token_rows([3]), *FLAGS, "--tp", 2, ranks=2, **options)
    assert f"without {WINDOWS}: NCCL_WIN_ENABLE is 0" in job.stderr


@pytest.mark.parametrize(
    ("fault", "flags", "message"),
    [
        ("wrong:1:large", [], f"self-check failed even without {WINDOWS}: an all-reduce"),
        pytest.param("stuck:1:window", IMPATIENT, "NCCL_WIN_ENABLE=0 turns", marks=FULL_MATRIX),
    ],
)
def test_a_fault_that_no_fall_back_avoids_ends_the_job(dense, fault, flags, message):
    arguments = ["generate", write_rows(LONG), "out.jsonl", "--model", dense, *FLAGS, "--tp", 2]
    done = chorus(*arguments, *flags, ranks=2, code=1, **emulated(nccl_fault=fault))
    assert message in done.stderr
    assert not Path("out.jsonl").exists()


@FULL_MATRIX
def test_the_doctor_names_a_link_that_fails_and_tries_the_rest():
    options = emulated(nccl_fault="wrong:1:second-stream", devices=2, multiprocessors=2)
    report = chorus("doctor", ranks=2, code=1, **options).stdout
    for link in (WINDOWS, OVERLAP, PARCELS, AHEAD):
        verdicts = re.findall(f": {link.capitalize()}: (ok|FAILED)", report)
        assert verdicts == ["FAILED" if link == OVERLAP else "ok"] * 2


def test_a_plan_counts_nccls_buffers_for_each_peer_of_an_expert_group():
    def nccl_bytes(ranks):
        flags = ["--gpu", "h100", "--gpus", ranks, "--tp", 1, "--pp", 1, "--ep", ranks, "--json"]
        [layout] = json.loads(chorus("plan", "--model", model, *flags).stdout)["layouts"]
        return layout["stages"][0]["nccl_bytes"]

    model = config_only("mixtral")
    # NVIDIA/nccl#1685: a first all-to-all on 8 H100s took the memory from 1.06 to 4.34 GB.
    assert nccl_bytes(4) < 4.34e9 - 1.06e9 < nccl_bytes(8) < 4.34e9


def test_a_plan_hides_most_of_a_large_steps_all_reduces():
    def seconds(*flags):
        flags = ["--gpu", "h100", "--gpus", 2, "--tp", 2, "--json", *flags]
        flags += ["--prompt-tokens", 8191, "--max-new-tokens", 1]
        [layout] = json.loads(chorus("plan", "--model", model, *flags).stdout)["layouts"]
        return layout["roofline"]["seconds_per_token"]

    model = config_only("llama-8b")
    moved = 2 * 32 * 8192 * 4096 * 2
    unhidden = moved / 50e9 - moved / 450e9  # what the network would add to NVLink's time
    # One sum in four has no product beside it.
    assert 0.2 * unhidden < seconds("--gpus-per-node", 1) - seconds() < 0.6 * unhidden
