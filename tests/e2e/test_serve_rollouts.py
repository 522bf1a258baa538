"""What a trainer asks of chorus serve: /generate, pausing, aborting, and weight versions."""

import base64
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from support.cli import generate, run_job
from support.jobs import Hold
from support.models import load_reference
from support.server import serve, wait_until

PROMPT = [5, 60, 7, 80, 9]
GREEDY = {"temperature": 0, "max_new_tokens": 20, "ignore_eos": True}
ROLLOUT = {"input_ids": PROMPT, "sampling_params": GREEDY, "return_logprob": True}


def logprobs_of(reply, side="output"):
    return [entry[0] for entry in reply["meta_info"][f"{side}_token_logprobs"]]


def test_logprobs_are_those_of_the_distribution_that_was_sampled(llama):
    settings = {"temperature": 0.7, "top_k": 5, "max_new_tokens": 8, "ignore_eos": True}
    body = {"input_ids": PROMPT, "sampling_params": settings | {"sampling_seed": 3}}
    body |= {"return_logprob": True, "logprob_start_len": 0, "top_logprobs_num": 2}
    with serve(llama, "--dtype", "fp32") as server:
        reply = server.post("/generate", body)
        events = server.events("/generate", body)
    tokens, meta = reply["output_ids"], reply["meta_info"]
    with torch.no_grad():
        logits = load_reference(llama)(torch.tensor([PROMPT + tokens])).logits[0, :-1]
    before, after = logits[: len(PROMPT) - 1], logits[len(PROMPT) - 1 :] / 0.7
    after = after.masked_fill(after < after.topk(5).values[:, -1:], -torch.inf).log_softmax(-1)
    assert logprobs_of(reply) == pytest.approx(after[range(8), tokens].tolist(), abs=1e-4)
    assert [[e[1] for e in top] for top in meta["output_top_logprobs"]] == after.topk(
        2
    ).indices.tolist()
    scored = before.log_softmax(-1)[range(4), PROMPT[1:]].tolist()
    assert logprobs_of(reply, "input") == pytest.approx([None, *scored], abs=1e-4)
    assert [entry[1] for entry in meta["input_token_logprobs"]] == PROMPT
    assert meta["finish_reason"] == {"type": "length", "length": 8}
    assert [event["output_ids"] for event in events] == [tokens[:n] for n in range(1, 9)]
    assert events[-1]["text"] == reply["text"] and logprobs_of(events[-1]) == logprobs_of(reply)


def test_chorus_score_gives_the_very_logprobs_of_a_rollout(llama):
    body = {"text": "Once upon", "return_logprob": True, "return_prompt_token_ids": True}
    with serve(llama, "--tp", 2, ranks=2) as server:
        settings = {"temperature": 0.7, "top_p": 0.9, "n": 4, "sampling_seed": 1}
        sampled = server.post("/generate", body, sampling_params=settings)
        greedy = server.post("/generate", body, sampling_params=GREEDY)
    flags = ["--continuation-column", "output_ids", "--return-log-probs"]
    filters = ["--logprobs-mode", "processed", "--temperature", 0.7, "--top-p", 0.9]
    for replies, more in [(sampled, filters), ([greedy], [])]:
        scores = run_job("score", llama, replies, *flags, *more).responses
        assert [score["logprobs"] for score in scores] == [logprobs_of(r) for r in replies]


def test_a_batch_gives_each_prompts_samples_in_order_with_their_experts(tiny):
    model, prompts = tiny / "qwen3_moe", [PROMPT, [11, 12]]
    rows = [{"prompt_token_ids": prompt, "sampling": {"seed": 1}} for prompt in prompts]
    flags = ["--n", 2, "--temperature", 1, "--max-new-tokens", 6, "--return-token-ids"]
    job = generate(model, rows, *flags, "--return-routed-experts")
    settings = {"n": 2, "max_new_tokens": 6, "sampling_seed": 1}
    with serve(model, "--return-routed-experts") as server:
        replies = server.post(
            "/generate", input_ids=prompts, sampling_params=settings, return_routed_experts=True
        )
    assert [reply["output_ids"] for reply in replies] == job.meta("generated_token_ids")
    for reply, routes in zip(replies, job.meta("routed_experts"), strict=True):
        flat = np.frombuffer(base64.b64decode(reply["meta_info"]["routed_experts"]), np.int32)
        assert flat.tolist() == np.ravel(routes).tolist()


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/abort_request", {"rid": "mine"}),
        ("/abort_request", {"abort_all": True}),
        ("/pause_generation", {}),
    ],
)
def test_an_aborted_rollout_has_its_tokens_so_far_and_can_go_on(llama, path, body):
    hold = Hold(4)
    with serve(llama, "--no-speculate", env=hold.env) as server, ThreadPoolExecutor() as pool:
        running = pool.submit(server.post, "/generate", ROLLOUT, rid="mine")
        hold.wait(server.process)
        server.post("/abort_request", rid="another")
        assert server.open_sequences() == 1
        server.post(path, body)
        part = running.result()
        hold.release()
        server.post("/continue_generation")
        whole = server.post("/generate", ROLLOUT)
        rest = server.post("/generate", ROLLOUT, input_ids=PROMPT + part["output_ids"])
    assert part["meta_info"]["finish_reason"]["type"] == "abort"
    assert len(part["output_ids"]) == len(logprobs_of(part)) == 4
    assert part["output_ids"] + rest["output_ids"][:16] == whole["output_ids"]


def test_a_pause_in_place_keeps_running_requests_and_holds_new_ones(llama):
    hold = Hold(4)
    with serve(llama, "--no-speculate", env=hold.env) as server, ThreadPoolExecutor() as pool:
        first = pool.submit(server.post, "/generate", ROLLOUT)
        hold.wait(server.process)
        server.post("/pause_generation", mode="in_place")
        hold.release()
        second = pool.submit(server.post, "/generate", ROLLOUT)
        wait_until(lambda: server.open_sequences() == 2)
        server.post("/pause_generation", mode="in_place")  # whose answer brings the latest counts
        assert server.metric("vllm:generation_tokens_total") == 4
        server.post("/continue_generation")
        assert len(first.result()["output_ids"]) == 20
        assert first.result()["output_ids"] == second.result()["output_ids"]


def test_one_version_of_the_weights_writes_each_response(llama):
    shutil.copytree(llama, "root/next")
    Path("root/outside").symlink_to(llama)
    hold = Hold(4)
    flags = ["--weights-root", "root", "--weight-version", "first", "--no-speculate"]
    with serve(llama, *flags, env=hold.env) as server, ThreadPoolExecutor() as pool:
        running = pool.submit(server.post, "/generate", ROLLOUT)
        hold.wait(server.process)
        for path in [str(llama), "outside", f"../../../../../../..{llama}", "missing", "next\0"]:
            refusal = server.post("/update_weights_from_disk", model_path=path, status=400)
            assert not refusal["success"] and "is no folder under" in refusal["message"]
        server.post("/pause_generation", mode="in_place")
        held = pool.submit(server.post, "/generate", ROLLOUT)
        wait_until(lambda: server.open_sequences() == 2)
        assert server.post("/update_weights_from_disk", model_path="next")["weight_version"] == "1"
        hold.release()
        server.post("/continue_generation")
        before, after = running.result()["meta_info"], held.result()["meta_info"]
        assert (before["weight_version"], before["finish_reason"]["type"]) == ("first", "abort")
        assert (after["weight_version"], after["completion_tokens"]) == ("1", 20)

        absolute = str(Path("root/next").resolve())
        server.post("/update_weights_from_disk", model_path=absolute, weight_version=9)
        assert server.post("/v1/completions", prompt="a")["system_fingerprint"] == "9"


def test_a_null_length_goes_on_to_the_end_of_the_context(llama):
    with serve(llama, "--max-seq-length", 200) as server:
        reply = server.post("/generate", ROLLOUT, sampling_params=GREEDY | {"max_new_tokens": None})
    assert len(PROMPT + reply["output_ids"]) == 200


def test_resetting_the_prefix_cache_empties_it(llama):
    with serve(llama, "--block-size-tokens", 16) as server:

        def cached():
            reply = server.post("/generate", ROLLOUT, input_ids=list(range(3, 36)))
            return reply["meta_info"]["cached_tokens"]

        assert [cached(), cached()] == [0, 32]
        assert server.post("/reset_prefix_cache")["success"]
        assert cached() == 0
