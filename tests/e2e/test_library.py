"""A program that uses the library gives the command's responses, on every layout."""

import json
import subprocess

import pytest
from support.cli import MPIRUN, generate
from support.machine import built

SAMPLING = ["--temperature", "1", "--max-new-tokens", "6", "--return-token-ids"]
# The second call has fewer requests than there are replicas.
CALLS = [["one two", "three", "four five six", "seven", "eight"], ["nine"], [], ["ten", "eleven"]]


def drive(model, ranks, *words):
    command = [*MPIRUN, "-n", ranks, built("llm_driver"), model, *words]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize(
    "family, ranks, layout",
    [("llama", 4, {"tp": 2}), ("llama", 2, {"pp": 2}), ("qwen3_moe", 2, {"ep": 2})],
)
def test_every_rank_gets_the_commands_responses(tiny, family, ranks, layout):
    model = tiny / family
    expected = generate(model, [{"prompt": text} for call in CALLS for text in call], *SAMPLING)
    done = drive(model, ranks, json.dumps(layout), json.dumps(CALLS))
    assert done.returncode == 0, done.stderr
    ids = [row["response_meta"]["generated_token_ids"] for row in expected.rows]
    # The driver loads the model twice.
    assert [json.loads(line) for line in done.stdout.splitlines()] == [ids] * 2 * ranks


def test_ranks_with_other_requests_are_all_refused(llama):
    done = drive(llama, 2, "{}", json.dumps([["RANK"]]))
    assert done.returncode != 0
    assert "the ranks gave Generate different requests" in done.stderr


@pytest.mark.parametrize(
    "options, message",
    [({"tp": 2}, "different options"), ({"timeout": 0}, "distributed_timeout_minutes is 0")],
)
def test_one_ranks_wrong_option_is_refused(llama, options, message):
    second_rank = [":", "-n", 1, built("llm_driver"), llama, json.dumps(options), "[]"]
    done = drive(llama, 1, "{}", "[]", *second_rank)
    assert done.returncode == 1
    assert message in done.stderr and "waited" not in done.stderr
