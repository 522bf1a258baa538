"""chorus plan, against transformers' parameter counts, sums by hand, and real runs."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from support.cli import CHORUS, MPIRUN, chorus, generate, read_rows, token_rows, write_rows
from support.emulator import CUDA, emulated
from support.fake_hub import REPO, FakeHub
from support.large_configs import config_only, count_parameters
from support.machine import BUILD, ROOT

H100 = ["--gpu", "h100"]


def layouts(model, *flags, **options):
    done = chorus("plan", "--model", model, "--json", *flags, **options)
    return json.loads(done.stdout)["layouts"]


def sizes(tp=1, pp=1, ep=1, etp=1):
    return ["--tp", tp, "--pp", pp, "--ep", ep, "--etp", etp]


@pytest.mark.parametrize("name", ["llama-70b", "mixtral", "deepseek-v3", "qwen3.5-moe"])
def test_stages_hold_the_parameters_that_transformers_counts(name):
    model = config_only(name)
    [layout] = layouts(model, *H100, "--gpus", 32, *sizes(pp=32))
    weights = sum(stage["weight_bytes"] for stage in layout["stages"])
    assert weights == pytest.approx(2 * count_parameters(model), rel=1e-3)


@pytest.mark.parametrize(
    ("name", "flags", "token_bytes"),
    [
        ("llama-70b", ["--gpus", 4, *sizes(tp=4)], 80 * 2 * 2 * 128 * 2),
        # Each of the 8 key heads is on two ranks.
        ("llama-70b", ["--gpus", 16, *sizes(tp=16)], 80 * 1 * 2 * 128 * 2),
        ("deepseek-v3", ["--gpus", 32, *sizes(tp=8, ep=32)], 61 * (512 + 64) * 2),
        (
            "deepseek-v3",
            ["--gpus", 32, *sizes(tp=8, ep=32), "--no-cache-mla-latents"],
            61 * 16 * (192 + 128) * 2,
        ),
    ],
)
def test_the_cache_takes_the_rest(name, flags, token_bytes):
    [layout] = layouts(config_only(name), *H100, *flags, "--prompt-tokens", 3072)
    [rank] = layout["stages"]
    assert rank["cache_bytes"] == pytest.approx(layout["cache_tokens"] * token_bytes, rel=1e-3)
    assert 75 << 30 < rank["total_bytes"] < 78 << 30
    assert layout["concurrent_rows"] == layout["cache_tokens"] // 4096


def test_a_long_row_with_windows_takes_under_a_quarter_of_the_cache():
    model = config_only("windows")
    flags = [*H100, "--gpus", 2, *sizes(pp=2), "--max-new-tokens", 256, "--max-batch-size", 1024]
    [long] = layouts(model, *flags, "--prompt-tokens", 32768 - 256)
    [short] = layouts(model, *flags, "--prompt-tokens", 1024 - 256)
    token_bytes = 24 * 8 * 2 * 256 * 2
    tokens = long["stages"][0]["cache_bytes"] / token_bytes  # with every layer keeping them all
    assert long["concurrent_rows"] > 4 * tokens / 32768
    assert short["concurrent_rows"] == pytest.approx(tokens / 1024, rel=0.01)


def test_nccl_gets_the_memory_that_its_users_have_measured():
    def rank_of(*flags):
        [layout] = layouts(config_only("llama-8b"), *H100, "--gpus", 8, *flags)
        return layout["stages"][0]

    assert rank_of(*sizes())["nccl_bytes"] == 0
    # NVIDIA/nccl#1685: a first all-to-all on 8 H100s took the memory from 1.06 to 4.34 GB.
    all_to_all = [*sizes(tp=8), "--sequence-parallel", "--deterministic"]
    planned, without = rank_of(*all_to_all), rank_of(*all_to_all, "--nccl-memory-gb", 0)
    assert 4.34e9 - 1.06e9 < planned["nccl_bytes"] < 4.34e9
    assert without["cache_bytes"] - planned["cache_bytes"] == pytest.approx(
        planned["nccl_bytes"], rel=1e-3
    )
    assert 0 < rank_of(*sizes(tp=8))["nccl_bytes"] < rank_of(*sizes(tp=4, pp=2))["nccl_bytes"]
    assert rank_of(*sizes(tp=8), "--nccl-memory-gb", 3)["nccl_bytes"] == 3 << 30


def test_the_estimate_meets_both_roofs():
    model = config_only("llama-8b")
    table = 128256 * 4096
    layers = count_parameters(model) - 2 * table
    [one_row] = layouts(model, *H100, "--max-batch-size", 1, "--prompt-tokens", 1)
    expected = 2 * (layers + table) / 3.35e12
    assert one_row["roofline"]["seconds_per_token"] == pytest.approx(expected, rel=0.02)
    assert one_row["roofline"]["tokens_per_second"] == pytest.approx(1 / expected, rel=0.02)

    [prefill] = layouts(model, *H100, "--prompt-tokens", 255, "--max-new-tokens", 1)
    ceiling = 989e12 / (2 * layers * 256)
    assert 0.9 * ceiling < prefill["roofline"]["tokens_per_second"] < ceiling


def test_a_slow_network_favours_stages():
    model = config_only("mixtral")
    flags = [*H100, "--gpus", 2, "--gpus-per-node", 1]
    assert layouts(model, *flags, "--network-gbps", 1)[0]["pp"] == 2
    slow, fast = (
        layouts(model, *flags, "--ep", 2, "--network-gbps", gbps)[0]["roofline"]
        for gbps in (1, 400)
    )
    assert fast["tokens_per_second"] > 10 * slow["tokens_per_second"]


def test_only_layouts_that_fit_are_listed_best_first():
    model = config_only("llama-70b")
    found = layouts(model, *H100, "--gpus", 8)
    # 141 GB of weights need two GPUs.
    assert {(layout["tp"], layout["pp"], layout["replicas"]) for layout in found} == {
        (tp, pp, 8 // (tp * pp)) for tp in (1, 2, 4, 8) for pp in (1, 2, 4, 8) if 2 <= tp * pp <= 8
    }
    speeds = [layout["roofline"]["tokens_per_second"] for layout in found]
    assert speeds == sorted(speeds, reverse=True)
    table = chorus("plan", "--model", model, *H100, "--gpus", 8).stdout
    assert "roofline estimate" in table and found[0]["command"] in table


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([*H100], "It fits with --gpus 2"),
        (["--gpu", "l4", "--gpus", 2], "It fits with --gpus 8"),
        ([], "give --gpu, one of a100"),
        (["--gpu", "v100"], "name the nearest and give --gpu-memory-gb"),
        ([*H100, "--gpus", 12], "do not fill nodes of 8"),
        ([*H100, "--gpus", 8, "--tp", 3], "needs a multiple of 3 ranks"),
        ([*H100, "--gpus", 8, "--ep", 2], "this model has none"),
        ([*H100, "--prompt-tokens", 200000], "leaves no room in the context"),
    ],
)
def test_refusals(flags, message):
    done = chorus("plan", "--model", config_only("llama-70b"), *flags, code=2)
    assert message in done.stderr and not done.stdout


def test_the_slurm_script_is_the_one_that_came_with_the_program(llama):
    def script(program):
        shown = chorus("plan", "--model", llama, *H100, program=program).stdout
        return [Path(word) for word in shlex.split(shown.split("To run")[1]) if ".sbatch" in word]

    if BUILD.parent.parent == ROOT:
        assert script(CHORUS) == [ROOT / "slurm/generate-srun.sbatch"]
    prefix = Path("far away").resolve()
    (prefix / "bin").mkdir(parents=True)
    program = shutil.copy(CHORUS, prefix / "bin")
    assert script(program) == []
    shutil.copytree(ROOT / "slurm", prefix / "share/chorus/slurm")
    assert script(program) == [prefix / "share/chorus/slurm/generate-srun.sbatch"]


def test_a_hub_model_is_planned_without_its_weights(llama):
    with contextlib.closing(FakeHub()) as hub:
        hub.publish({path.name: path.read_bytes() for path in llama.iterdir()})
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(Path("cache").resolve())}
        [layout] = layouts(REPO, *H100, "--hf-token", "hf_secret", env=env)
    assert "hf_secret" not in layout["command"]
    assert layout["stages"] == layouts(llama, *H100)[0]["stages"]
    assert not any("safetensors" in seen.path or seen.server == "cdn" for seen in hub.seen)


def test_a_megatron_checkpoint_is_planned_like_its_twin():
    sample = ROOT / "tests/samples/megatron/qwen3_moe_tp2_ep2"
    done = chorus("plan", "--megatron-model-path", sample / "megatron", *H100, "--json")
    assert (
        json.loads(done.stdout)["layouts"][0]["stages"]
        == layouts(sample / "hf", *H100)[0]["stages"]
    )


def test_the_command_runs_the_job_that_was_planned(tiny):
    system = 'it\'s `a` $HOME; "b"'
    Path("c.yaml").write_text("gpus: 2\netp: 2\ntrim: true\nkv-cache-buffer-size-gb: 0.01\n")
    job = [write_rows(["hello"], "my rows.jsonl"), "out.jsonl", "--config", "c.yaml", "--no-trim"]
    job += ["--system", system, "--stop-words", "x", "-1", "--max-new-tokens", 2]
    [layout] = layouts(tiny / "mixtral", "--device", "cpu", "--tp", 2, "--ep", 2, "--etp", 1, *job)
    line = layout["command"].replace("mpirun", shlex.join(MPIRUN)).replace(" --bind-to none", "", 1)
    path = f"{CHORUS.parent}:{os.environ['PATH']}"
    subprocess.run(["bash", "-c", line], env=os.environ | {"PATH": path}, check=True)

    record = json.loads(Path("out.jsonl.run.json").read_text())
    assert len(read_rows("out.jsonl")) == 1
    assert (record["settings"]["system"], record["settings"]["trim"]) == (system, False)
    assert record["settings"]["chat_sampling"]["stop_words"] == ["x", "-1"]
    for key in ("tp", "ep", "etp", "replicas", "cache_tokens"):
        assert record["layout"][key] == layout[key]


@pytest.mark.parametrize(
    ("name", "ranks", "flags"),
    [
        ("llama", 1, sizes()),
        ("llama", 3, [*sizes(tp=3), "--deterministic", "--kv-cache-buffer-size-gb", 0.001]),
        ("deepseek_v3", 4, [*sizes(pp=2, ep=2), "--kv-cache-buffer-size-gb", 0.001]),
        ("qwen3_5_moe", 2, [*sizes(tp=2, etp=2), "--kv-cache-buffer-size-gb", 0.001]),
        ("granite_hybrid", 2, [*sizes(pp=2), "--max-batch-size", 1000]),
    ],
)
def test_a_run_on_the_emulated_gpu_takes_the_memory_that_was_planned(tiny, name, ranks, flags):
    memory_mb = 256 if name == "deepseek_v3" else 128  # the self-check of latents takes 136 MB
    machine = emulated(memory_mb=memory_mb, multiprocessors=108)
    job = generate(
        tiny / name, token_rows([2]), *CUDA, *flags, "--max-new-tokens", 1, ranks=ranks, **machine
    )
    hardware = ["--gpu", "a100", "--gpus", ranks, "--gpu-memory-gb", memory_mb / 1024]
    hardware += ["--nccl-memory-gb", 0]  # its stand-in takes none
    [layout] = layouts(tiny / name, *hardware, *flags, "--prompt-tokens", 2, "--max-new-tokens", 1)
    measured = job.record["layout"]["loaded_bytes_by_rank"]
    for stage in layout["stages"]:
        assert stage["total_bytes"] == pytest.approx(measured[stage["rank"]], rel=0.01)
    assert max(stage["total_bytes"] for stage in layout["stages"]) == pytest.approx(
        max(measured), rel=0.01
    )
    assert layout["cache_tokens"] == pytest.approx(job.record["layout"]["cache_tokens"], rel=0.01)
