"""Time what token masks cost and what forced tokens gain, on a real model.

Start it with scripts/bench constraints.
"""

import argparse
import json
import random
import shutil
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import measure
from real_models import real_model

WIDE_VOCABULARY = 150_000
TOPICS = ["a lighthouse", "a bakery", "a glacier", "a violin", "a harbour", "a comet", "a library"]

Schema = dict[str, Any]
Record = dict[str, Any]


def record_of(properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}


# Too long to finish, so that rows with it and without it generate the same number of tokens.
ITEM = {
    "name": {"type": "string"},
    "year": {"type": "integer"},
    "kind": {"enum": ["place", "thing", "event"]},
    "summary": {"type": "string"},
    "tags": {"type": "array", "items": {"type": "string"}, "maxItems": 3},
}
CATALOGUE = record_of({"items": {"type": "array", "items": record_of(ITEM), "minItems": 20}})
LONG_KEYS = record_of(
    {
        "is_suitable_for_children_under_twelve": {"type": "boolean"},
        "estimated_number_of_visitors_per_year": {"type": "integer", "minimum": 0, "maximum": 9999},
        "overall_sentiment_of_the_description": {"enum": ["positive", "neutral", "negative"]},
        "requires_a_reservation_in_advance": {"type": "boolean"},
        "recommended_season_for_a_first_visit": {"enum": ["spring", "summer", "autumn", "winter"]},
        "confidence_in_this_assessment_out_of_ten": {"enum": list(range(1, 11))},
    }
)


def write_prompts(path: Path, count: int, fields: Sequence[str]) -> Path:
    start = f"Answer in JSON with the keys {', '.join(fields)}."
    texts = (f"{start} Describe {TOPICS[i % len(TOPICS)]}, number {i}." for i in range(count))
    rows = ({"messages": [{"role": "user", "content": text}]} for text in texts)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def widen(model: Path, folder: Path) -> Path:
    """The model with more tokens, each two of its own joined, which it doesn't choose."""
    import torch
    from safetensors.torch import load_file, save_file

    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(model, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary, rng = tokenizer["model"]["vocab"], random.Random(0)
    pieces = list(vocabulary)[len(tokenizer["added_tokens"]) :]
    while len(vocabulary) < WIDE_VOCABULARY:
        vocabulary.setdefault(rng.choice(pieces) + rng.choice(pieces[:2000]), len(vocabulary))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))

    config = json.loads((folder / "config.json").read_text())
    tensors = load_file(model / "model.safetensors")
    # The new tokens get the logit of a special one that a chat never has.
    unused = tokenizer["added_tokens"][-1]["id"]
    for name in {"model.embed_tokens.weight", "lm_head.weight"} & set(tensors):
        more = tensors[name][unused].expand(WIDE_VOCABULARY - config["vocab_size"], -1)
        tensors[name] = torch.cat([tensors[name], more])
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config | {"vocab_size": WIDE_VOCABULARY}))
    return folder


def run_in_turns(
    args: argparse.Namespace, model: Path, prompts: Path, *variants: list[str]
) -> list[list[Record]]:
    """The records of each variant's runs. The order changes, so that drift favours none."""
    command = [args.chorus, "generate", "--model", model, "--device", args.device]
    command += ["--temperature", "0.8", "--top-p", "1"]
    records: list[list[Record]] = [[] for _ in variants]
    for turn in range(args.repeats):
        for index in sorted(range(len(variants)), reverse=turn % 2 == 1):
            _, record = measure.run_job([*command, *variants[index]], prompts, timeout=1800)
            print(f"{prompts.stem} {index}: {record['run_seconds']:.2f} s", file=sys.stderr)
            records[index].append(record)
    return records


def speed_ratio(records: Sequence[Record], baselines: Sequence[Record]) -> float:
    """Of tokens a second. Each run is compared with its neighbour, as machines drift."""
    rates = (
        [r["generated_tokens"] / r["run_seconds"] for r in runs] for runs in (records, baselines)
    )
    return float(statistics.median(rate / baseline for rate, baseline in zip(*rates, strict=True)))


def verdict(met: bool, target: str) -> str:
    return f"{'meets' if met else 'misses'} {target}"


def batch(args: argparse.Namespace, model: Path) -> list[str]:
    prompts = write_prompts(args.folder / "constraints-batch.jsonl", 64, list(ITEM))
    flags = ["--max-new-tokens", "128"]
    schema = ["--json-schema", json.dumps(CATALOGUE)]
    free, masked = run_in_turns(args, model, prompts, [*flags, "--ignore-eos"], [*flags, *schema])
    ratio = speed_ratio(masked, free)
    figure = f"{ratio:.1%} of the tokens a second without it"
    return ["A schema on each of 64 rows", figure, verdict(ratio >= 0.95, "95%")]


def waiting(args: argparse.Namespace, model: Path) -> list[str]:
    prompts = write_prompts(args.folder / "constraints-waiting.jsonl", 256, list(ITEM))
    flags = ["--max-new-tokens", "64", "--max-batch-size", "256"]
    wide = widen(model, args.folder / "wide-vocabulary")
    (records,) = run_in_turns(args, wide, prompts, [*flags, "--json-schema", json.dumps(CATALOGUE)])
    wait = statistics.median(r["mask_wait_microseconds"] / r["masked_steps"] for r in records)
    label = f"256 rows and {WIDE_VOCABULARY:,} tokens"
    return [label, f"a step waits {wait:.0f} µs for its masks", verdict(wait < 1000, "1 ms")]


def forced(args: argparse.Namespace, model: Path) -> list[str]:
    # The prompts don't name the keys, so that no draft can be copied from them.
    prompts = write_prompts(args.folder / "constraints-forced.jsonl", 8, ["that fit"])
    flags = ["--max-batch-size", "1", "--json-schema", json.dumps(LONG_KEYS)]
    plain, drafted = run_in_turns(args, model, prompts, [*flags, "--no-speculate"], flags)
    if plain[0]["output_digest"] != drafted[0]["output_digest"]:
        raise measure.NoFigure("forced tokens have changed the output")
    gain, record = speed_ratio(drafted, plain), drafted[0]
    figure = f"{gain:.2f}× with forced tokens, of which {record['accepted_tokens']}"
    figure += f" of {record['drafted_tokens']} were accepted"
    return ["Long keys, one row at a time", figure, verdict(gain >= 1.5, "1.5×")]


def main() -> None:
    tasks = {task.__name__: task for task in (batch, waiting, forced)}
    parser = argparse.ArgumentParser(prog="scripts/bench constraints", description=__doc__)
    add = parser.add_argument
    add("--tasks", nargs="+", choices=tasks, default=list(tasks), help="default: all")
    add("--device", choices=["cpu", "cuda"], default="cpu", help="default: cpu")
    args = measure.parse_job_arguments(parser, repeats=9)
    model = real_model(args.model)
    measure.print_figures(args, (tasks[name](args, model) for name in args.tasks))


if __name__ == "__main__":
    main()
