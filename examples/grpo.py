"""A short GRPO loop. PyTorch trains, and chorus samples and takes each step's new weights.

    mkdir checkpoints
    MODEL=HuggingFaceTB/SmolLM2-135M-Instruct
    chorus serve --model $MODEL --dtype fp32 --weights-root checkpoints &
    python grpo.py --model $MODEL --weights-root checkpoints

The model learns to answer a sum rightly, and without words. It needs torch and transformers.
The server runs in fp32, as rounding to bf16 would undo most of so few and so small updates.
"""

import argparse
import contextlib
import json
import os
import random
import re
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

MAX_NEW_TOKENS = 16
CLIP = 0.2


@dataclass
class Rollout:
    prompt: list[int]
    tokens: list[int]
    logprobs: list[float]  # with which the server drew the tokens
    text: str
    reward: float
    advantage: float = 0.0


def call(url: str, body: dict[str, Any] | None = None) -> Any:
    headers = {"Content-Type": "application/json"}
    if key := os.environ.get("CHORUS_API_KEY"):
        headers["Authorization"] = f"Bearer {key}"
    data = None if body is None else json.dumps(body).encode()
    try:
        with urllib.request.urlopen(urllib.request.Request(url, data, headers)) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        if error.code == 503:
            raise
        raise SystemExit(f"{url}: {json.load(error)['error']['message']}") from None


def wait_for_server(url: str, seconds: int = 600) -> None:
    for _ in range(seconds):
        try:
            call(f"{url}/health")
            return
        except urllib.error.URLError:  # it isn't listening yet, or is still loading
            time.sleep(1)
    raise SystemExit(f"no server has answered at {url}")


def reward_of(text: str, total: int) -> float:
    """Half for ending with the right number, and half for using few letters."""
    numbers = re.findall(r"\d+", text)
    if not numbers:
        return 0.0
    letters = sum(character.isalpha() for character in text)
    return 0.5 * (int(numbers[-1]) == total) + 0.5 * max(0.0, 1 - letters / 40)


def sample(args: argparse.Namespace, rng: random.Random) -> list[Rollout]:
    """A group of rollouts for each of a few new problems."""
    sums = [(rng.randint(1, 9), rng.randint(1, 9)) for _ in range(args.problems)]
    system = {"role": "system", "content": "Be brief."}
    chats = [[system, {"role": "user", "content": f"What is {a} + {b}?"}] for a, b in sums]
    prompts = [call(f"{args.url}/tokenize", {"messages": chat})["tokens"] for chat in chats]
    settings = {"n": args.group, "max_new_tokens": MAX_NEW_TOKENS, "temperature": 1.0}
    body = {"input_ids": prompts, "sampling_params": settings, "return_logprob": True}
    replies = iter(call(f"{args.url}/generate", body))

    rollouts = []
    for (a, b), prompt in zip(sums, prompts, strict=True):
        group = []
        for reply in (next(replies) for _ in range(args.group)):
            logprobs = [entry[0] for entry in reply["meta_info"]["output_token_logprobs"]]
            reward = reward_of(reply["text"], a + b)
            group.append(Rollout(prompt, reply["output_ids"], logprobs, reply["text"], reward))
        # GRPO's advantage: how a rollout compares with the others for its problem.
        rewards = torch.tensor([rollout.reward for rollout in group])
        advantages = (rewards - rewards.mean()) / (rewards.std() + 1e-4)
        for rollout, advantage in zip(group, advantages.tolist(), strict=True):
            rollout.advantage = advantage
        rollouts += group
    return rollouts


def loss_of(model: Any, rollouts: list[Rollout]) -> torch.Tensor:
    """The clipped objective. Its ratio corrects for the server's other rounding."""
    rows = [torch.tensor(rollout.prompt + rollout.tokens) for rollout in rollouts]
    # Padding follows each row's tokens, which therefore never attend to it.
    ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).to(model.device)
    # Only the positions that predict a sampled token need logits.
    first = min(len(rollout.prompt) for rollout in rollouts) - 1
    all_logits = model(ids, logits_to_keep=ids.shape[1] - first).logits
    logits = torch.cat(
        [
            row[len(r.prompt) - 1 - first :][: len(r.tokens)]
            for row, r in zip(all_logits, rollouts, strict=True)
        ]
    )
    tokens = ids.new_tensor([token for rollout in rollouts for token in rollout.tokens])
    sampled = logits.new_tensor([value for rollout in rollouts for value in rollout.logprobs])
    advantages = logits.new_tensor([r.advantage for r in rollouts for _ in r.tokens])
    ratios = (-torch.nn.functional.cross_entropy(logits, tokens, reduction="none") - sampled).exp()
    clipped = ratios.clamp(1 - CLIP, 1 + CLIP)
    return -torch.minimum(ratios * advantages, clipped * advantages).mean()


@contextlib.contextmanager
def borrowed_memory(url: str) -> Iterator[None]:
    """For a trainer on the server's GPU. Requests wait until the server has its memory back."""
    call(f"{url}/release_memory_occupation", {})
    try:
        yield
    finally:
        torch.cuda.empty_cache()
        call(f"{url}/resume_memory_occupation", {})


def publish(model: Any, args: argparse.Namespace, version: str) -> None:
    model.save_pretrained(args.weights_root / "grpo")
    call(f"{args.url}/update_weights_from_disk", {"model_path": "grpo", "weight_version": version})


def main() -> None:
    parser = argparse.ArgumentParser(description="A short GRPO loop against chorus serve.")
    parser.add_argument("--model", required=True, help="the one that the server started with")
    parser.add_argument("--weights-root", type=Path, required=True, help="the server's")
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--problems", type=int, default=4, help="in each step")
    parser.add_argument("--group", type=int, default=8, help="rollouts for each problem")
    parser.add_argument("--learning-rate", type=float, default=2e-5)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    model.to(args.device)
    optimizer = torch.optim.AdamW(
        model.parameters(), args.learning_rate, weight_decay=0, fused=True
    )
    rng = random.Random(0)
    wait_for_server(args.url)
    publish(model, args, version="step-0")  # the server may have an earlier run's weights
    start = time.monotonic()
    for step in range(1, args.steps + 1):
        rollouts = sample(args, rng)
        with borrowed_memory(args.url):
            loss_of(model, rollouts).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        publish(model, args, version=f"step-{step}")
        reward = sum(rollout.reward for rollout in rollouts) / len(rollouts)
        seconds = time.monotonic() - start
        print(
            f"step {step:3}  {seconds:4.0f} s  reward {reward:.2f}  {rollouts[0].text!r}",
            flush=True,
        )


if __name__ == "__main__":
    main()
