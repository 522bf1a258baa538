"""Rows run in the order that saves the most work, and are written in their own."""

import json
import random
from pathlib import Path

import pytest
from support.cli import chorus, generate
from support.emulator import CUDA, emulated, read_steps

FLAGS = ["--return-token-ids", "--return-log-probs", "--skip-prompt-log-probs", "--ignore-eos"]


def questions(documents, each, document_tokens):
    rng = random.Random(0)

    def tokens(count):
        return [rng.randrange(3, 521) for _ in range(count)]

    texts = [tokens(document_tokens) for _ in range(documents)]
    rows = [{"prompt_token_ids": text + tokens(8)} for text in texts for _ in range(each)]
    rng.shuffle(rows)
    return rows


@pytest.mark.parametrize(("output", "first_tokens"), [("out.jsonl", 9), ("-", 2)])
def test_long_rows_go_first_unless_a_reader_waits_for_the_others(llama, output, first_tokens):
    rows = [{"prompt_token_ids": [5] * count} for count in (2, 9)]
    rows[1]["sampling"] = {"max_new_tokens": 50}
    Path("in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags = ["--model", llama, "--max-batch-size", 1, "--trace", "trace.json"]
    chorus("generate", "in.jsonl", output, *flags)
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    steps = [event for event in events if event["name"] == "Step" and event["args"]["tokens"]]
    assert min(steps, key=lambda step: step["ts"])["args"]["tokens"] == first_tokens


@pytest.mark.parametrize("name", ["llama", "mistral", "deepseek_v3"])
def test_attending_to_a_prefix_once_changes_no_byte(tiny, name):
    model, rows = tiny / name, questions(documents=2, each=9, document_tokens=272)
    flags = [*FLAGS, "--max-new-tokens", 12]
    alone = generate(model, rows, *flags, "--no-prefix-cache").data
    assert generate(model, rows, *flags).data == alone
    assert generate(model, rows, *flags, "--block-size-tokens", 7, "--threads", 1).data == alone
    assert generate(model, rows, *flags, "--tp", 2, "--pp", 2, ranks=4).data == alone


def test_the_emulated_gpu_attends_to_a_prefix_once_inside_its_graph(llama):
    rows = questions(documents=1, each=3, document_tokens=260)
    flags = [*FLAGS, *CUDA, "--deterministic", "--max-new-tokens", 6, "--no-speculate"]
    shared = generate(llama, rows, *flags, **emulated(trace="shared"))
    apart = generate(llama, rows, *flags, "--no-prefix-cache", **emulated(trace="apart"))
    assert shared.data == apart.data

    def launches(trace):
        graphs = [line for step in read_steps(trace) for line in step if line.startswith("graph")]
        return int(graphs[-1].split()[1])

    layers = json.loads((llama / "config.json").read_text())["num_hidden_layers"]
    # The shared spans, and a merge that three rows would otherwise do inside attention.
    assert launches("shared") == launches("apart") + 2 * layers
