"""Measure what quantising adds to real models' perplexity, in chorus and in llama.cpp.

Start it with scripts/bench quality. Both engines read the same windows of 512 tokens, and score the
last 255 of each. Each is compared with its own bf16, and "±" is a standard error.

chorus's KL divergence comes from the likeliest tokens at each position. A token that both runs list
is an outcome of its own, and all others together, the tail, are one outcome. That gives a lower
bound, while llama.cpp's figure covers the whole vocabulary.

Bits per weight are those of the matrices, with their scales and the embedding table. llama.cpp
needs convert_hf_to_gguf.py, llama-quantize and llama-perplexity on PATH. Its figures stay in
--folder.
"""

import argparse
import json
import math
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import measure
import numpy
from measure import BUILD, NoFigure
from quality_peer import Quality, llama_cpp_quality
from quality_text import CONTEXT_TOKENS, Sample, python_prose, take_sample
from real_models import real_model
from safetensors import safe_open
from tables import print_table

MODELS = ["HuggingFaceTB/SmolLM2-360M-Instruct", "ibm-granite/granite-4.0-350m"]
ACTIVATIONS = {"a16": "--no-quantize-activations", "a8": "--quantize-activations"}
MODES = {
    f"{weights}-{suffix}": ["--quantize", weights, flag]
    for weights in ("int8", "int4", "fp8")
    for suffix, flag in ACTIVATIONS.items()
} | {f"kv-{dtype}": ["--kv-cache-dtype", dtype] for dtype in ("int8", "fp8")}

# Rounding can leave a tail at or below zero.
LEAST_TAIL = 1e-7

Alternatives = dict[str, float]  # log-probabilities, by the tokens' text


@dataclass(frozen=True)
class Scores:
    """Of each scored token."""

    losses: numpy.ndarray
    alternatives: list[Alternatives]
    weight_bytes: int


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench quality",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    modes = "a8 and a16 are the activations' bits, and kv- has bf16 weights; default: all"
    add("--models", nargs="+", default=MODELS, help=f"folders or Hub ids ({' '.join(MODELS)})")
    add("--modes", nargs="*", choices=MODES, default=list(MODES), help=modes)
    add("--peers", nargs="*", choices=["llama.cpp"], default=["llama.cpp"], help="or none")
    add("--afresh", action="store_true", help="measure llama.cpp again")
    add("--text", type=Path, help="a file in UTF-8; default: Python's language reference")
    add("--windows", type=int, default=16, help="how many, from the start of the text (16)")
    add("--alternatives", type=int, default=256, help="tokens listed at each position (256)")
    add("--timeout", type=float, default=600, help="seconds for a run of chorus (600)")
    add("--chorus", type=Path, default=BUILD / "release/chorus", help="the program to measure")
    add("--folder", type=Path, default=BUILD / "bench", help="keeps llama.cpp's figures")
    args = parser.parse_args()
    if min(args.windows - 1, args.alternatives, args.timeout) <= 0:
        parser.error("--windows must be at least 2, and --alternatives and --timeout positive")
    try:
        args.text = args.text.read_text(encoding="utf-8") if args.text else python_prose()
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"--text: {error}")
    args.chorus = args.chorus.resolve()
    return args


def count_weights(model: Path) -> int:
    """Those of its matrices. A checkpoint may store a tied table twice, but it is held once."""
    shapes: dict[str, list[int]] = {}
    for path in model.glob("*.safetensors"):
        with safe_open(path, "numpy") as file:
            shapes |= {name: file.get_slice(name).get_shape() for name in file.offset_keys()}
    if json.loads((model / "config.json").read_text()).get("tie_word_embeddings"):
        shapes.pop("lm_head.weight", None)
    return sum(math.prod(shape) for shape in shapes.values() if len(shape) > 1)


def alternatives_of(token: dict[str, Any]) -> Alternatives:
    """Parts of characters have no text of their own to tell them apart, so they join the tail."""
    counts = Counter(token["topk_tokens"])
    listed = zip(token["topk_tokens"], token["topk_logprobs"], strict=True)
    return {text: logprob for text, logprob in listed if counts[text] == 1 and "\ufffd" not in text}


def divergence(base: Alternatives, other: Alternatives) -> float:
    shared = numpy.array([(base[text], other[text]) for text in base if text in other])
    shared = shared.reshape(-1, 2)
    tail = numpy.maximum(1 - numpy.exp(shared).sum(axis=0), LEAST_TAIL)
    log_p, log_q = numpy.vstack([shared, numpy.log(tail)]).T
    return float(numpy.exp(log_p) @ (log_p - log_q))


def score(args: argparse.Namespace, model: Path, rows: Path, flags: list[str]) -> Scores:
    command: list[str | Path] = [args.chorus, "score", "--model", model, "--device", "cpu"]
    command += ["--top-n-logprobs", str(args.alternatives), *flags]
    output, record = measure.run_job(command, rows, args.timeout)
    with output.open(encoding="utf-8") as lines:
        tokens = [token for line in lines for token in json.loads(line)["score"]["tokens"]]
    losses = numpy.array([token["token_loss"] for token in tokens])
    return Scores(losses, list(map(alternatives_of, tokens)), record["layout"]["weight_bytes"])


def compare(mode: str, scores: Scores, base: Scores, weights: int) -> Quality:
    differences = scores.losses - base.losses
    ratio = math.exp(differences.mean())
    return Quality(
        mode,
        8 * scores.weight_bytes / weights,
        math.exp(scores.losses.mean()),
        ratio - 1,
        ratio * differences.std(ddof=1) / math.sqrt(len(differences)),
        sum(map(divergence, base.alternatives, scores.alternatives)) / len(differences),
    )


def table_row(engine: str, quality: Quality) -> list[str]:
    bits = f"{quality.bits_per_weight:.2f}" if quality.bits_per_weight else "no figure"
    row = [f"{engine}, {quality.mode}", bits, f"{quality.perplexity:.3f}"]
    if quality.mode.lower() == "bf16":
        return [*row, "", ""]
    increase = f"{quality.increase:+.2%} ± {quality.increase_error:.2%}"
    return [*row, increase, f"{quality.divergence:.5f}"]


def failure_row(name: str, reason: NoFigure) -> list[str]:
    return [name, "", str(reason), "", ""]


def chorus_rows(
    args: argparse.Namespace, model: Path, sample: Sample
) -> tuple[list[list[str]], bool]:
    """With whether every mode has figures. A mode that fails doesn't stop the others."""
    rows = args.folder / "quality.jsonl"
    with rows.open("w") as file:
        for window in sample.windows():
            context, scored = window[:CONTEXT_TOKENS], window[CONTEXT_TOKENS:]
            row = {"prompt_token_ids": context, "continuation_token_ids": scored}
            print(json.dumps(row), file=file)
    try:
        base, weights = score(args, model, rows, []), count_weights(model)
    except NoFigure as reason:
        return [failure_row("chorus, bf16", reason)], False
    table, complete = [table_row("chorus", compare("bf16", base, base, weights))], True
    for mode in args.modes:
        flags = f"`{' '.join(MODES[mode])}`"
        try:
            scores = score(args, model, rows, MODES[mode])
            table.append(table_row("chorus", compare(flags, scores, base, weights)))
        except NoFigure as reason:
            table.append(failure_row(f"chorus, {flags}", reason))
            complete = False
        print(" | ".join(table[-1]), file=sys.stderr)
    return table, complete


def peer_rows(args: argparse.Namespace, model: Path, sample: Sample) -> list[list[str]]:
    try:
        qualities = llama_cpp_quality(model, sample, args.folder, args.afresh)
    except NoFigure as reason:
        return [failure_row("llama.cpp", reason)]
    return [table_row("llama.cpp", quality) for quality in qualities]


def report(args: argparse.Namespace, name: str) -> bool:
    """Whether chorus finished every run."""
    model = real_model(name)
    sample = take_sample(model, args.text, args.windows)
    theirs = peer_rows(args, model, sample) if args.peers else []
    ours, complete = chorus_rows(args, model, sample)
    scored = len(sample.tokens) - args.windows * CONTEXT_TOKENS
    print(f"{name}: {scored:,} of {len(sample.tokens):,} tokens are scored.\n")
    header = ["Mode", "Bits per weight", "Perplexity", "Over bf16", "KL divergence"]
    print_table([header, *ours, *theirs])
    return complete


def main() -> None:
    args = parse_args()
    measure.unwind_on_signals()
    with measure.scratch_files(args.folder, "quality.*"):
        complete = [report(args, name) for name in args.models]
    if not all(complete):
        raise SystemExit("chorus did not finish every run")


if __name__ == "__main__":
    main()
