#!/usr/bin/env python3
"""Print a benchmark workload as `chorus generate` input: token ids and fixed output lengths.

    workloads.py NAME [--scale N] [--seed N] > NAME.jsonl

Run it with --ignore-eos, so that every engine does the same work.
"""

import argparse
import json
import math
import random
from collections.abc import Iterable, Iterator
from pathlib import Path

Request = tuple[list[int], int]  # prompt, tokens to generate


def tokens(rng: random.Random, count: int) -> list[int]:
    return [rng.randrange(300, 30000) for _ in range(count)]


def mixed(rng: random.Random, scale: float) -> Iterator[Request]:
    """Unrelated prompts of uneven length: ordinary synthetic-data generation."""
    for _ in range(math.ceil(48 * scale)):
        yield tokens(rng, rng.randint(32, 192)), rng.randint(16, 128)


DOCUMENTS = 6
DOCUMENT_TOKENS = 512


def shared_prefix(rng: random.Random, scale: float) -> Iterator[Request]:
    """Eight short questions about each document, shuffled: judging and extraction."""
    documents = [tokens(rng, DOCUMENT_TOKENS) for _ in range(math.ceil(DOCUMENTS * scale))]
    requests = [(document + tokens(rng, 24), 8) for document in documents for _ in range(8)]
    rng.shuffle(requests)
    yield from requests


def single(rng: random.Random, scale: float) -> Iterator[Request]:
    """One sequence: bound by memory bandwidth."""
    yield tokens(rng, 32), math.ceil(256 * scale)


def long_prompts(rng: random.Random, scale: float) -> Iterator[Request]:
    """Summaries of long documents: bound by attention over the prompt."""
    for _ in range(math.ceil(2 * scale)):
        yield tokens(rng, rng.randint(4000, 8000)), 64


# Sample it at temperature 1.
def rollouts(rng: random.Random, scale: float) -> Iterator[Request]:
    """Eight samples of each problem, a few of them very long: reasoning and RL."""
    for _ in range(math.ceil(2 * scale)):
        problem = tokens(rng, 128)
        for _ in range(8):
            yield problem, min(int(rng.lognormvariate(6, 0.8)), 2000)


WORKLOADS = {
    "mixed": mixed,
    "shared-prefix": shared_prefix,
    "single": single,
    "long-prompts": long_prompts,
    "rollouts": rollouts,
}


def as_row(request: Request) -> dict[str, object]:
    return {"prompt_token_ids": request[0], "sampling": {"max_new_tokens": request[1]}}


def write_requests(requests: Iterable[Request], path: Path) -> Path:
    path.write_text("".join(json.dumps(as_row(request)) + "\n" for request in requests))
    return path


def read_requests(path: Path) -> list[Request]:
    rows = map(json.loads, path.read_text().splitlines())
    return [(row["prompt_token_ids"], row["sampling"]["max_new_tokens"]) for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=WORKLOADS)
    parser.add_argument("--scale", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for request in WORKLOADS[args.name](random.Random(args.seed), args.scale):
        print(json.dumps(as_row(request)))


if __name__ == "__main__":
    main()
