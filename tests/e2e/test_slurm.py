"""The scripts of slurm/ on a real Slurm of two nodes."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from support.cli import CHORUS, chorus, read_rows, token_rows, write_rows
from support.jobs import ROW, RUN, Hold, finished_places, frames
from support.machine import ROOT
from support.slurm import Job, two_nodes
from test_recipes import bash, megatron_recipe

TWO_RANKS = ["--nodes", 2, "--ntasks-per-node", 1]
LAUNCHERS = ["mpirun", "srun"]
ROWS = token_rows([6] * 60)
FLAGS = ["--max-new-tokens", 8, "--temperature", 1, "--return-token-ids", "--threads", 1]
# One replica on two nodes. In the steps before its hold it finishes a few rows, and never all.
STAGES = ["--pp", 2, "--max-batch-size", 2]
STEPS = 24
SERVE = ROOT / "slurm/serve.sbatch"
CLIENT = """
import json, os, sys, urllib.request
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
url = os.environ["OPENAI_BASE_URL"] + "/completions"
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
response = opener.open(urllib.request.Request(url, sys.argv[1].encode(), headers))
print(json.load(response)["usage"]["completion_tokens"], "tokens")
"""

pytestmark = [pytest.mark.slow("slurm"), pytest.mark.xdist_group("slurm")]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with two_nodes(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def undisturbed(tiny, tmp_path_factory):
    rows = write_rows(ROWS, tmp_path_factory.mktemp("rows") / "in.jsonl")
    return chorus("generate", rows, "-", "--model", tiny / "llama", *FLAGS).stdout


@pytest.fixture
def submit(cluster, llama):
    def submit(launcher, *flags, sbatch=TWO_RANKS, env=None, folder=ROOT / "slurm"):
        script = folder / f"generate-{launcher}.sbatch"
        job = [write_rows(ROWS), "out.jsonl", "--model", llama, *FLAGS, *flags]
        return cluster.submit(*sbatch, script, *job, env=env)

    return submit


@pytest.fixture
def hold():
    return Hold(STEPS)


def wait_for_hold(job, hold, run=1):
    """Waits until the test's `run`-th held run has paused and saved a row. Gives its rank 1."""

    def has_saved_a_row():
        kinds = [frame.kind for frame in frames() if frame.kind in (RUN, ROW)]
        return kinds.count(RUN) == run and kinds[-1] == ROW

    job.wait_until(lambda: len(hold.held()) == run and has_saved_a_row())
    return job.ranks()[1]


def assert_resumed_to(expected):
    assert Path("out.jsonl").read_text() == expected
    assert json.loads(Path("out.jsonl.run.json").read_text())["resumed_rows"] > 0


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_four_ranks_from_a_folder_with_a_space(submit, undisturbed, launcher):
    folder = Path(shutil.copytree(ROOT / "slurm", "my scripts")).resolve()
    sbatch = ["--nodes", 2, "--ntasks-per-node", 2, "--cpus-per-task", 2]
    job = submit(launcher, "--tp", 2, sbatch=sbatch, folder=folder)
    assert job.wait() == ("COMPLETED", 0, 0), job.log
    assert "4 ranks, tp 2, pp 1, 2 replicas" in job.log
    assert Path("out.jsonl").read_text() == undisturbed


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_signal_and_then_a_killed_rank(cluster, submit, hold, undisturbed, launcher):
    job = submit(launcher, *STAGES, "--overwrite", env=hold.env)
    wait_for_hold(job, hold)
    cluster.run("scancel", "--batch", "--signal=USR1", job.id)
    job.wait_until(lambda: "got SIGUSR1" in job.log)

    job.wait_for_run(1)
    rank = wait_for_hold(job, hold, run=2)
    hold.disarm()
    rank.kill()
    assert job.wait() == ("COMPLETED", 0, 2), job.log
    assert_resumed_to(undisturbed)


def test_the_time_limit_draws_near(cluster, submit, hold, undisturbed):
    job = submit("srun", *STAGES, sbatch=[*TWO_RANKS, "--time", 60], env=hold.env)
    wait_for_hold(job, hold)
    hold.disarm()
    # Slurm looks at the limits every 30 s, and then sends the signal that the script asked for.
    cluster.run("scontrol", "update", f"JobId={job.id}", "TimeLimit=2")
    job.wait_until(lambda: "got SIGUSR1" in job.log)
    cluster.run("scontrol", "update", f"JobId={job.id}", "TimeLimit=60")
    assert job.wait() == ("COMPLETED", 0, 1), job.log
    assert_resumed_to(undisturbed)


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_frozen_rank(submit, hold, undisturbed, launcher):
    job = submit(launcher, *STAGES, "--heartbeat-timeout", 5, env=hold.env)
    wait_for_hold(job, hold).suspend()
    hold.disarm()
    assert job.wait() == ("COMPLETED", 0, 1), job.log
    assert "rank 1" in job.log and not job.ranks()
    assert_resumed_to(undisturbed)


def test_a_node_goes_down(cluster, submit, hold, undisturbed):
    job = submit("mpirun", *STAGES, env=hold.env)
    wait_for_hold(job, hold)
    hold.disarm()
    cluster.run("scontrol", "update", "NodeName=second", "State=down", "Reason=test")
    job.wait_until(lambda: not job.ranks())
    cluster.run("scontrol", "update", "NodeName=second", "State=resume")
    # The node's late clean-up may kill the next run too.
    assert job.wait() in (("COMPLETED", 0, 1), ("COMPLETED", 0, 2)), job.log
    assert_resumed_to(undisturbed)


def test_rank_0_may_work_alone_for_longer_than_slurm_waits(cluster, llama):
    """Its limits are srun --wait once a rank has exited, and SLURM_PMIX_TIMEOUT in a fence."""
    Path("bin").mkdir()
    Path("bin/hf").write_text("#!/bin/sh\nsleep 20 && touch uploaded\n")
    Path("bin/hf").chmod(0o755)
    Path("api").mkdir()  # of a Hub that has no repository
    env = {"SLURM_PMIX_TIMEOUT": "5", "HF_TOKEN": "hf_none", "HF_ENDPOINT": "http://127.0.0.1:8000"}
    env["CHORUS_MAX_REQUEUES"] = "0"
    env["PATH"] = f"{Path('bin').resolve()}:{cluster.env['PATH']}"
    hub = f"{sys.executable} -m http.server --bind 127.0.0.1 --directory api 8000 &"
    script = f'{hub} CHORUS_SLURM_DIR={ROOT}/slurm exec bash {ROOT}/slurm/generate-srun.sbatch "$@"'
    Path("job.sbatch").write_text(f"#!/bin/bash\n{script}\n")
    flags = [write_rows(ROWS[:2]), "out/", "--model", llama, *FLAGS, "--push-to-hub", "user/out"]
    job = cluster.submit(*TWO_RANKS, "job.sbatch", *flags, env=env)

    srun = "srun --mpi=pmix --wait=10 --input 0"
    slow_input = f"(sleep 20; echo a) | {srun} '{CHORUS}' tokenize - --model '{llama}'"
    other = cluster.submit(*TWO_RANKS, "--wrap", slow_input, env=env)
    for each in (job, other):
        assert each.wait() == ("COMPLETED", 0, 0) and "pmixp" not in each.log, each.log
    assert Path("uploaded").exists() and "prompt_token_ids" in other.log


def test_requeues_are_bounded_and_a_cancelled_job_stays_so(cluster, submit, hold, undisturbed):
    job = submit("srun", *STAGES, env=hold.env | {"CHORUS_MAX_REQUEUES": "1"})
    wait_for_hold(job, hold).kill()
    job.wait_for_run(1)
    wait_for_hold(job, hold, run=2).kill()
    assert job.wait() == ("FAILED", 75, 1), job.log
    assert "CHORUS_MAX_REQUEUES is 1; submit the same command" in job.log

    job = submit("mpirun", *STAGES, env=hold.env)
    wait_for_hold(job, hold, run=3)
    cluster.run("scancel", job.id)
    assert job.wait()[::2] == ("CANCELLED", 0), job.log
    assert "requeueing" not in job.log
    job.wait_until(lambda: not job.ranks())

    job = submit("srun", sbatch=["--ntasks", 1])
    assert job.wait() == ("COMPLETED", 0, 0), job.log
    assert_resumed_to(undisturbed)


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_job_that_cannot_work_is_not_requeued(submit, llama, launcher):
    job = submit(launcher, "--tp", 4)
    assert job.wait() == ("FAILED", 2, 0), job.log
    assert job.log.count("a replica takes 4 ranks") == 1

    broken = Path(shutil.copytree(llama, "broken"))
    (broken / "model.safetensors").write_bytes(b"")
    job = submit(launcher, "--model", broken)
    assert job.wait() == ("FAILED", 1, 0), job.log
    assert "model.safetensors" in job.log


def mpirun_that_first_exits_with(code):
    """An environment in which a job's first run starts no rank."""
    launcher = Path("bin/mpirun").resolve()
    launcher.parent.mkdir(exist_ok=True)
    launcher.write_text(
        f'#!/bin/sh\n[ "$SLURM_RESTART_COUNT" ] || exit {code}\n'
        f'exec "{shutil.which("mpirun")}" "$@"\n'
    )
    launcher.chmod(0o755)
    return {"PATH": f"{launcher.parent}:{os.environ['PATH']}"}


def test_a_launcher_that_fails_is_not_judged_by_an_older_job(submit, llama):
    chorus("generate", write_rows(["Older"]), "out.jsonl", "--model", llama)
    job = submit("mpirun", "--overwrite", env=mpirun_that_first_exits_with(127))
    assert job.wait() == ("FAILED", 1, 0), job.log


# 137 is a kill. 0 is what mpirun gives when it loses a node before the ranks have started.
@pytest.mark.parametrize("code", [137, 0])
def test_overwrite_holds_until_a_run_has_replaced_the_older_job(submit, llama, undisturbed, code):
    chorus("generate", write_rows(["Older"]), "out.jsonl", "--model", llama)
    job = submit("mpirun", "--overwrite", env=mpirun_that_first_exits_with(code))
    assert job.wait() == ("COMPLETED", 0, 1), job.log
    assert Path("out.jsonl").read_text() == undisturbed and not list(Path().glob("*.slurm-*"))


def test_a_launcher_is_not_believed_that_a_job_is_finished(cluster, submit, hold, undisturbed):
    job = submit("mpirun", *STAGES, env=hold.env)
    wait_for_hold(job, hold)
    cluster.run("scancel", job.id)
    job.wait()
    job.wait_until(lambda: not job.ranks())

    job = submit("mpirun", env=mpirun_that_first_exits_with(0))
    assert job.wait() == ("COMPLETED", 0, 1), job.log
    assert_resumed_to(undisturbed)

    job = submit("mpirun")
    assert job.wait() == ("COMPLETED", 0, 0), job.log


def ask_from_the_second_node(cluster, server_file, tokens):
    body = json.dumps({"prompt": [5, 6, 7], "max_tokens": tokens, "ignore_eos": True})
    command = f"source {server_file} && {shlex.join([sys.executable, '-c', CLIENT, body])}"
    Path("client.sbatch").write_text(f"#!/bin/bash\n{command}\n")
    return cluster.submit("--nodelist", "second", "client.sbatch")


def test_a_server_keeps_its_key_private_and_finishes_what_runs(cluster, llama, hold):
    job = cluster.submit(*TWO_RANKS, SERVE, "--model", llama, "--threads", 1, *STAGES, env=hold.env)
    server_file = Path(f"chorus-{job.id}.env")
    job.wait_until(server_file.exists)
    assert server_file.stat().st_mode & 0o777 == 0o600
    key = re.search(r"CHORUS_API_KEY=(\w{32,})", server_file.read_text())[1]
    command_lines = cluster.run("sh", "-c", "cat /proc/[0-9]*/cmdline", check=False).stdout
    assert "--mpi=pmix" in command_lines and key not in command_lines

    client = ask_from_the_second_node(cluster, server_file, 2 * STEPS)
    client.wait_until(hold.held)
    cluster.run("scancel", "--batch", "--signal=TERM", job.id)
    job.wait_until(lambda: "stopping" in job.log)
    hold.release()
    assert client.wait() == ("COMPLETED", 0, 0) and f"{2 * STEPS} tokens" in client.log, client.log
    assert job.wait() == ("COMPLETED", 0, 0), job.log
    assert key not in job.log and not list(Path().glob("chorus-*"))


def test_a_server_with_the_users_key_loses_a_rank(cluster, llama):
    env = {"CHORUS_API_KEY": "it's$mine", "CHORUS_SERVER_FILE": "server.env"}
    job = cluster.submit(*TWO_RANKS, SERVE, "--model", llama, "--threads", 1, env=env)
    job.wait_until(Path("server.env").exists)
    assert bash('source server.env && echo "$OPENAI_API_KEY"').strip() == "it's$mine"
    job.ranks()[1].kill()
    assert job.wait() == ("FAILED", 75, 0) and "rank 1" in job.log, job.log
    assert not Path("server.env").exists()


def test_scripts_say_what_they_lack(cluster, submit):
    script = ROOT / "slurm/generate-srun.sbatch"
    jobs = {
        "the arguments are INPUT OUTPUT": cluster.submit(script, "--model", "m"),
        "there is no program /absent": submit("srun", env={"CHORUS": "/absent"}),
        "set CHORUS_API_KEY": cluster.submit(SERVE, "--api-key=k"),
        "set CHORUS_SERVER_FILE": cluster.submit(SERVE, env={"CHORUS_SERVER_FILE": "absent/env"}),
        "keep job.sh beside": cluster.submit(Path(shutil.copy(script, ".")).resolve(), "a", "b"),
    }
    for message, job in jobs.items():
        assert job.wait() == ("FAILED", 2, 0) and message in job.log, job.log


def test_conversion(cluster, llama, undisturbed):
    flags = ["--model", llama, "--output", "my shards", "--tp", 2]
    job = cluster.submit(ROOT / "slurm/convert.sbatch", *flags)
    assert job.wait() == ("COMPLETED", 0, 0), job.log
    shards = ["--megatron-model-path", "my shards"]
    assert chorus("generate", write_rows(ROWS), "-", *shards, *FLAGS).stdout == undisturbed


def test_the_recipe_for_a_megatron_checkpoint(cluster, llama, hold):
    plan, sbatch, status, requeue = megatron_recipe(llama, nodes=2, gpus=1)
    rows = write_rows(ROWS[:10], "prompts.jsonl")
    bash(plan)
    with open("job.yaml", "a") as config:
        config.write("threads: 1\nmax-batch-size: 2\n")
    sbatch = sbatch.replace('--gpus-per-node "$GPUS"', "")  # these nodes have none
    job = Job(cluster, cluster.run("bash", "-euc", sbatch, env=hold.env).stdout.strip())
    job.wait_until(lambda: hold.held() and finished_places(Path("answers.jsonl.journal")))
    hold.disarm()
    shown = cluster.run("bash", "-uc", status, check=False)
    assert shown.returncode == 75 and "running" in shown.stdout, shown.stderr
    assert len(read_rows("so-far.jsonl")) == 10

    cluster.run("bash", "-euc", requeue, env={"JOB": job.id})
    assert job.wait() == ("COMPLETED", 0, 1), job.log
    assert "finished" in bash(status)
    flags = ["--model", llama, "--temperature", 0.8, "--max-new-tokens", 8, "--threads", 1]
    assert Path("answers.jsonl").read_text() == chorus("generate", rows, "-", *flags).stdout
    assert json.loads(Path("answers.jsonl.run.json").read_text())["resumed_rows"] > 0


def test_a_conversion_at_its_time_limit_asks_for_more(cluster):
    os.mkfifo("never.yaml")
    job = cluster.submit(ROOT / "slurm/convert.sbatch", "--config", "never.yaml")
    job.wait_until(job.processes)  # chorus waits for its flags
    cluster.run("scancel", "--batch", "--signal=USR1", job.id)
    assert job.wait() == ("FAILED", 1, 0) and "a longer --time" in job.log, job.log


@pytest.mark.parametrize("plugin", ["none", "pmi2"])
def test_srun_without_pmix_is_refused(cluster, llama, plugin):
    job = [CHORUS, "generate", write_rows(ROWS), "out.jsonl", "--model", llama]
    done = cluster.run("srun", f"--mpi={plugin}", "--nodes", 2, *job, check=False)
    assert done.returncode == 2 and done.stderr.count("use srun --mpi=pmix") == 1, done.stderr
    assert not list(Path().glob("out.jsonl*"))


def test_a_batch_script_that_forgets_the_launcher_is_told(cluster, llama):
    job = cluster.submit(*TWO_RANKS, "--wrap", f"'{CHORUS}' generate --model '{llama}'")
    assert job.wait() == ("COMPLETED", 0, 0), job.log
    assert "this Slurm job has 2 tasks, and chorus runs as one" in job.log
