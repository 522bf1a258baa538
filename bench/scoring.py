"""Time chorus decide against one padded batch of transformers, and measure score's memory.

Start it with scripts/bench scoring.
"""

import argparse
import functools
import json
import random
import time
from pathlib import Path

import measure
import torch
import transformers
from measure import Attempt, interleave
from real_models import real_model
from scaling import CHORUS, FOLDER
from shape import Shape, write_model
from tables import format_ratio, format_seconds, print_table

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROWS, ANSWERS = FOLDER / "scoring.jsonl", FOLDER / "scoring.out.jsonl"
QUESTIONS, QUESTION_TOKENS, STATE_TOKENS = 64, 20, 100
WIDE = Shape(150_000, hidden=64, mlp=128, layers=2, heads=2, kv_heads=1)


def write_questions(folder: str) -> None:
    vocabulary = transformers.AutoTokenizer.from_pretrained(folder).get_vocab()
    words = sorted(
        f" {token[1:]}"
        for token in vocabulary
        if token.startswith("Ġ") and token[1:].isascii() and token[1:].isalpha()
    )
    rng = random.Random(0)
    questions = {
        f"q{i}": {"type": "noul", "instructions": "".join(rng.choices(words, k=QUESTION_TOKENS))}
        for i in range(QUESTIONS)
    }
    state = "".join(rng.choices(words, k=STATE_TOKENS))
    ROWS.write_text(json.dumps({"state": state, "questions": questions}))


def time_decide(folder: str, flags: list[str | Path]) -> float:
    job: list[str | Path] = [CHORUS, "decide", ROWS, ANSWERS, "--model", folder, "--device", "cpu"]
    measure.run([*job, *flags, "--return-token-ids", "--overwrite"])
    return float(json.loads(Path(f"{ANSWERS}.run.json").read_text())["run_seconds"])


def time_batch(model: torch.nn.Module, prompts: list[list[int]]) -> float:
    """The prompts have one length, so none is padded. Only the last logits are made."""
    start = time.perf_counter()
    with torch.inference_mode():
        model(torch.tensor(prompts), logits_to_keep=1, use_cache=False).logits.log_softmax(-1)
    return time.perf_counter() - start


def report_decide(repeats: int, dtypes: list[str]) -> None:
    folder = str(real_model(MODEL))
    write_questions(folder)
    wording, chat = FOLDER / "scoring.wording", FOLDER / "scoring.chat"
    wording.write_text("{{ state }}{{ instructions }}")
    chat.write_text("{{ messages[0].content }}")
    cases: dict[str, list[str | Path]] = {
        "Only the state and the question": ["--prompt-template", wording, "--chat-template", chat],
        "With the default wording and the chat template": [],
    }
    load = transformers.AutoModelForCausalLM.from_pretrained
    peers = {dtype: load(folder, dtype=dtype) for dtype in dtypes}
    table = [["Prompts", "Tokens", "chorus", *(f"transformers, {d}" for d in dtypes), "Ratio"]]
    for name, flags in cases.items():
        time_decide(folder, flags)
        prompts = [
            a["prompt_token_ids"] for a in json.loads(ANSWERS.read_text())["answers"].values()
        ]
        contestants: dict[str, tuple[int, Attempt]] = {
            "chorus": (repeats, functools.partial(time_decide, folder, flags))
        }
        for dtype, model in peers.items():
            contestants[dtype] = (repeats, functools.partial(time_batch, model, prompts))
        ours, *theirs = interleave(name, contestants).values()
        ratio = format_ratio(min(map(float, theirs)), ours)
        table.append([name, str(len(prompts[0])), *map(format_seconds, [ours, *theirs]), ratio])
    print_table(table)


def report_memory() -> None:
    model = FOLDER / "wide-vocabulary"
    write_model(WIDE, model)
    job: list[str | Path] = [CHORUS, "score", ROWS, ANSWERS, "--model", model, "--per-token"]
    job += ["--config-overrides", '{"max_position_embeddings": 32768}', "--device", "cpu"]
    table = [["Tokens", "Peak memory", "All logits in fp32 would take"]]
    for tokens in (3_000, 30_000):
        ids = random.Random(0).choices(range(WIDE.vocabulary), k=tokens)
        ROWS.write_text(json.dumps({"prompt_token_ids": ids}))
        _, peak = measure.measure_process([*job, "--overwrite"])
        logits = 4 * tokens * WIDE.vocabulary
        table.append([str(tokens), f"{peak / 1e6:.0f} MB", f"{logits / 1e6:.0f} MB"])
    print_table(table)


def main() -> None:
    parts, dtypes = ["decide", "memory"], ["float32", "bfloat16"]
    parser = argparse.ArgumentParser(prog="scripts/bench scoring", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--peer-dtypes", nargs="+", choices=dtypes, default=dtypes)
    parser.add_argument("--repeats", type=int, default=3, help="runs for each median (3)")
    args = parser.parse_args()
    with measure.scratch_files(FOLDER, "scoring.*"):
        if "decide" in args.parts:
            report_decide(args.repeats, args.peer_dtypes)
        if "memory" in args.parts:
            report_memory()


if __name__ == "__main__":
    main()
