"""chorus serve as a whole: load, replicas, clients that leave, limits, and how it ends."""

import json
import random
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from check_output import load_tokenizer
from support.cli import CHORUS, chat, chorus, read_rows, run_job, write_rows
from support.emulator import CUDA, emulated
from support.jobs import Hold, errors_in
from support.server import serve, wait_until

COMPLETIONS, CHATS = "/v1/completions", "/v1/chat/completions"
LONG = {"prompt": [5, 6, 7], "max_tokens": 200, "ignore_eos": True, "temperature": 0}


def seeded_requests(count):
    rng = random.Random(0)
    starts = [[rng.randrange(3, 521) for _ in range(70)] for _ in range(7)]
    for i in range(count):
        body = {"seed": i, "max_tokens": rng.randint(1, 24), "n": rng.choice([1, 1, 2])}
        body |= rng.choice([{}, {"top_p": 0.8}, {"temperature": 0.5}, {"stop": "e"}])
        if i % 3 == 0:
            yield CHATS, body | chat(f"Say the number {i}.")
        else:
            prompt = rng.choice(starts) + [rng.randrange(3, 521) for _ in range(rng.randint(1, 30))]
            yield COMPLETIONS, body | {"prompt": prompt, "logprobs": 1}


def batch_bodies(model, requests, *flags, **options):
    rows = [
        {"custom_id": str(i), "method": "POST", "url": url, "body": body}
        for i, (url, body) in enumerate(requests)
    ]
    chorus("generate", write_rows(rows), "out.jsonl", "--model", model, *flags, **options)
    return [row["response"]["body"] for row in read_rows("out.jsonl")]


def texts_and_logprobs(choices):
    """Joins the choices of a response, or those of a stream's events."""
    joined = {}
    for choice in choices:
        message = choice.get("message") or choice.get("delta") or {}
        text, logprobs, reason = joined.get(choice["index"], ("", [], None))
        text += choice.get("text") or message.get("content") or ""
        logprobs = logprobs + (choice.get("logprobs") or {}).get("token_logprobs", [])
        joined[choice["index"]] = (text, logprobs, choice["finish_reason"] or reason)
    return joined


def check_in_flight_at_once(server, requests, expected):
    """Half of them stream. None is answered before all have arrived."""

    def check(i):
        url, body = requests[i]
        if i % 2 == 0:
            response = server.post(url, body)
            assert response["choices"] == expected[i]["choices"]
        else:
            *events, response = server.events(url, body, stream_options={"include_usage": True})
            streamed = texts_and_logprobs(c for event in events for c in event["choices"])
            assert streamed == texts_and_logprobs(expected[i]["choices"])
        assert response["usage"] == expected[i]["usage"]

    server.post("/pause_generation")
    with ThreadPoolExecutor(len(requests)) as pool:
        checks = pool.map(check, range(len(requests)))
        wait_until(lambda: server.open_sequences() == sum(body["n"] for _, body in requests))
        server.post("/continue_generation")
        list(checks)


def test_500_seeded_requests_on_two_replicas_equal_the_batch_job(llama):
    requests = list(seeded_requests(500))
    expected = batch_bodies(llama, requests, "--threads", 1)
    with serve(llama, "--max-batch-size", 16, ranks=2) as server:
        check_in_flight_at_once(server, requests, expected)
        tokens = sum(body["usage"]["completion_tokens"] for body in expected)
        wait_until(lambda: server.metric("vllm:generation_tokens_total") == tokens)
        assert all(server.metric("vllm:generation_tokens_total", engine=e) > 0 for e in "01")


@pytest.mark.parametrize(
    ("family", "layout"), [("llama", ["--tp", 2, "--pp", 2]), ("qwen3_moe", ["--ep", 4])]
)
def test_a_layout_changes_no_response(tiny, family, layout):
    requests = list(seeded_requests(12))
    expected = batch_bodies(tiny / family, requests, "--threads", 1)
    with serve(tiny / family, *layout, ranks=4) as server:
        check_in_flight_at_once(server, requests, expected)


def test_the_emulated_gpu_answers_as_its_batch_job(llama):
    requests = [(url, body | {"max_tokens": 4}) for url, body in seeded_requests(4)]
    flags = [*CUDA, "--deterministic", "--max-batch-size", 4, "--max-batch-tokens", 128]
    expected = batch_bodies(llama, requests, *flags, **emulated())
    with serve(llama, *flags, **emulated()) as server:
        check_in_flight_at_once(server, requests, expected)


def test_requests_that_share_a_prefix_go_to_one_replica(llama):
    rng = random.Random(0)
    documents = [[rng.randrange(3, 521) for _ in range(256)] for _ in range(4)]
    prompts = [[*document, 3 + i] for i in range(4) for document in documents]
    # Every prompt starts in the first step, so that no idle replica takes one from the other.
    hold, flags = Hold(1), ["--block-size-tokens", 16, "--max-batch-tokens", 2048]
    with serve(llama, *flags, ranks=2, env=hold.env) as server, ThreadPoolExecutor() as pool:
        response = pool.submit(server.post, COMPLETIONS, LONG, prompt=prompts, max_tokens=2)
        hold.wait(server.process, replicas=2)
        hold.release()
        response.result()
        assert server.metric("vllm:prompt_tokens_cached_total") == 4 * 3 * 256


def test_requests_without_a_seed_differ_also_after_a_restart(llama):
    def draw(*flags):
        with serve(llama, *flags) as server:
            body = {"prompt": "Once", "ignore_eos": True}
            return [server.post(COMPLETIONS, body)["choices"][0]["text"] for _ in range(3)]

    assert len({*draw(), *draw()}) == 6
    assert draw("--seed", 1) == draw("--seed", 1) != draw("--seed", 2)


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_sequences(llama, stream):
    hold = Hold(3)
    with serve(llama, "--max-batch-size", 2, env=hold.env) as server:
        with server.send(COMPLETIONS, LONG | {"stream": stream, "n": 3000, "temperature": 1}):
            hold.wait(server.process)
            wait_until(lambda: server.metric("vllm:kv_cache_usage_perc") > 0)
        wait_until(
            lambda: server.open_sequences() == server.metric("vllm:kv_cache_usage_perc") == 0
        )
        assert server.metric("vllm:request_success_total", finished_reason="abort") == 3000
        hold.release()
        assert server.post(COMPLETIONS, LONG)["usage"]["completion_tokens"] == 200


def test_limits_are_refused_and_the_server_goes_on(llama):
    with serve(llama, "--max-queue-length", 3, "--max-body-mb", 1) as server:
        assert "--max-queue-length is 3" in str(
            server.post(COMPLETIONS, prompt="a", n=4, status=400)
        )
        server.post(COMPLETIONS, prompt="a" * 2**20, status=413)
        error = server.post(COMPLETIONS, prompt=[5] * 3000, status=400)["error"]
        assert error["code"] == "context_length_exceeded"
        server.post("/pause_generation")
        with server.send(COMPLETIONS, {"prompt": "a", "n": 3}):
            wait_until(lambda: server.open_sequences() == 3)
            server.post(COMPLETIONS, prompt="a", status=429)
        wait_until(lambda: server.open_sequences() == 0)
        server.post("/continue_generation")
        server.post(COMPLETIONS, prompt="a", n=3)


def test_a_response_that_would_fill_the_memory_is_refused(llama):
    body = {"prompt": [300] * 2000, "n": 16384, "max_tokens": 0, "echo": True}
    flags = ["--config-overrides", '{"max_position_embeddings": 8192}']
    with serve(llama, *flags) as server:
        refusal = server.post(COMPLETIONS, body, 400, prompt=[300] * 8000, return_token_ids=True)
        assert "256 MiB" in refusal["error"]["message"]
        wait_until(lambda: server.open_sequences() == 0)
        assert len(server.post(COMPLETIONS, body, n=2)["choices"]) == 2


def test_a_grammar_compiler_that_cannot_run_fails_only_its_requests(llama):
    program = Path(shutil.copy(CHORUS, ".")).resolve()
    compiler = Path("chorus-grammar")
    compiler.symlink_to(shutil.which("false"))
    body = {"prompt": "a", "guided_choice": ["yes", "no"]}
    with serve(llama, "--device", "cpu", "--threads", 1, program=program) as server:
        assert "chorus-grammar" in server.post(COMPLETIONS, body, 400)["error"]["message"]
        compiler.unlink()
        assert server.post(COMPLETIONS, body)["choices"][0]["text"].strip() in ["yes", "no"]


def test_a_flag_of_vllm_is_refused_with_ours():
    assert "did you mean --tp?" in chorus("serve", "--tensor-parallel-size", 2, code=2).stderr


def test_mistakes_get_errors_that_name_them(llama):
    with serve(llama, "--served-model-name", "mine", "ours") as server:
        assert [model.id for model in server.client().models.list()] == ["mine", "ours"]
        assert server.client().models.retrieve("ours").max_model_len == 2048
        assert server.post(COMPLETIONS, prompt="a", model="ours")["model"] == "mine"
        for path, body, status, words in [
            (COMPLETIONS, {"prompt": "a", "model": "other"}, 404, "only mine or ours"),
            ("/v1/completion", {}, 404, "did you mean /v1/completions?"),
            ("/health", {}, 405, "takes GET"),
            (COMPLETIONS, {"prompt": [[5], [9999]]}, 400, "9999 is outside the vocabulary"),
            (COMPLETIONS, {"prompt": [9999], "stream": True}, 400, "outside the vocabulary"),
            ("/generate", {"text": "a", "input_ids": [5]}, 400, "either text or input_ids"),
            ("/generate", {"text": "a", "lora_path": "x"}, 400, "cannot honour lora_path"),
            ("/generate", {"text": "a", "sampling_params": {"top": 1}}, 400, "sampling_params.top"),
            ("/generate", {"text": "a", "add_special_tokens": False}, 400, "cannot honour"),
            ("/pause_generation", {"mode": "soon"}, 400, "abort, in_place or retract"),
            ("/abort_request", {}, 400, "rid is missing"),
            ("/release_memory_occupation", {"tags": ["all"]}, 400, "weights, kv_cache"),
            ("/update_weights_from_disk", {"model_path": str(llama)}, 403, "--weights-root"),
            ("/detokenize", {"tokens": [9999]}, 400, "ids below"),
        ]:
            assert words in server.post(path, body, status)["error"]["message"]
        for text in [b"{", b"[]", b'{"prompt": "\xff"}', b"[" * 100_000]:
            response = server.http.post(COMPLETIONS, content=text)
            assert response.status_code == 400 and "the body" in response.json()["error"]["message"]


def mutated(value, rng):
    """With one value, at any depth, replaced by one of another type or size."""
    if isinstance(value, dict | list) and value and rng.random() < 0.85:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        changed = value.copy()
        changed[key] = mutated(value[key], rng)
        return changed
    return rng.choice([None, True, -1, 0, 2**64, 0.5, "", "x", [], [[]], [None], {}, {"a": {}}])


def test_no_mutated_body_breaks_the_server(llama):
    settings = {"max_new_tokens": 1, "n": 2, "stop": ["x"], "logit_bias": {"5": 1}, "top_k": 2}
    scores = {"return_logprob": True, "logprob_start_len": 1, "top_logprobs_num": 1}
    choices = [{"value": "a", "description": "b"}, {"value": False}]
    parts = [{"type": "input_text", "text": "a"}, {"type": "input_json", "data": {"a": 1}}]
    tools = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]
    rating = {"type": "score", "instructions": "a", "criteria": ["b", "c"]}
    asked = [{"type": "choice", "name": "n", "instructions": parts, "choices": choices}]
    asked += [{"type": "score", "instructions": "a", "levels": [{"label": "b"}, {"label": "c"}]}]
    bodies = {
        "/generate": {"input_ids": [[5, 6], [7]], "sampling_params": settings, "stream": False}
        | scores,
        COMPLETIONS: {
            "prompt": ["a", "b"],
            "max_tokens": 1,
            "echo": True,
            "logprobs": 1,
            "stream": True,
        },
        CHATS: chat("a") | {"max_tokens": 1, "tools": tools, "tool_choice": "none", "n": 1},
        "/v1/systemone": {
            "state": {"a": 1},
            "questions": {"q": rating},
            "chat_template_kwargs": {},
        },
        "/v1/decisions": {"input": [{"role": "user", "content": parts}], "questions": asked},
        "/tokenize": chat("a") | {"return_token_strs": True, "add_generation_prompt": False},
        "/detokenize": {"tokens": [5, 6], "model": "llama"},
        "/abort_request": {"rid": "a", "abort_all": False},
        "/resume_memory_occupation": {"tags": ["weights", "kv_cache"]},
    }
    rng = random.Random(0)
    with serve(llama, "--max-new-tokens", 2) as server:
        for path, body in bodies.items():
            statuses = set()
            for _ in range(150):
                response = server.http.post(path, json=(sent := mutated(body, rng)))
                assert response.status_code in (200, 400, 404), (path, sent, response.text)
                statuses.add(response.status_code)
            assert {200, 400} <= statuses, path
        assert "error" not in server.log


def test_it_is_closed_to_web_pages_and_to_other_hosts(llama):
    refusal = chorus("serve", "--model", llama, "--host", "0.0.0.0", code=2).stderr
    assert "--api-key" in refusal
    with serve(llama) as server:
        assert server.url.startswith("http://127.0.0.1:")
        for headers in [{"Origin": "https://example.com"}, {"Host": "example.com"}]:
            assert server.http.post(COMPLETIONS, json=LONG, headers=headers).status_code == 403
        taken = chorus("serve", "--model", llama, "--port", server.port, code=2).stderr
        assert "--port" in taken
    with serve(llama, env={"CHORUS_API_KEY": "sesame"}) as server:
        server.post(COMPLETIONS, LONG, status=401)
        assert server.http.get("/health").status_code == 200
        assert server.client(api_key="sesame").models.retrieve("llama")
        assert "sesame" not in server.log


@pytest.mark.parametrize(("ranks", "layout"), [(None, []), (2, ["--tp", 2])])
def test_sigterm_finishes_what_is_running(llama, ranks, layout):
    hold = Hold(3)
    with serve(llama, *layout, ranks=ranks, env=hold.env) as server, ThreadPoolExecutor() as pool:
        response = pool.submit(server.post, COMPLETIONS, LONG)
        hold.wait(server.process)
        server.rank(1 if ranks else 0).send_signal(signal.SIGTERM)

        def refuses():
            try:
                return server.http.get("/health").status_code == 503
            except httpx.TransportError:
                return True

        wait_until(refuses)
        hold.release()
        assert response.result()["usage"]["completion_tokens"] == 200
        assert server.wait() == 0


def test_ctrl_c_ends_what_is_running_with_its_tokens(llama):
    hold = Hold(3)
    with serve(llama, "--no-speculate", env=hold.env) as server, ThreadPoolExecutor() as pool:
        response = pool.submit(server.post, COMPLETIONS, LONG)
        hold.wait(server.process)
        server.process.send_signal(signal.SIGINT)
        assert response.result()["choices"][0]["finish_reason"] == "abort"
        assert response.result()["usage"]["completion_tokens"] == 3
        assert server.wait() == 0


def test_a_lost_rank_fails_open_requests_and_exits_with_75(llama):
    hold = Hold(3)
    flags = ["--heartbeat-timeout", 2]
    with serve(llama, *flags, ranks=2, env=hold.env) as server, ThreadPoolExecutor() as pool:
        response = pool.submit(server.post, COMPLETIONS, LONG, 503)
        hold.wait(server.process)
        server.rank(1).suspend()
        hold.disarm()
        assert "rank 1" in response.result()["error"]["message"]
        assert server.wait() == 75
        assert "has been silent" in errors_in(server.log)[0]


def test_the_tokenizer_agrees_with_transformers(llama):
    tokenizer = load_tokenizer(llama)
    text = "The name of a model, café. " * 1000  # beyond the context
    messages = chat("Hello", "Yes?", "Nothing")["messages"]
    with serve(llama) as server:
        response = server.post("/tokenize", prompt=text, return_token_strs=True)
        assert response["tokens"] == tokenizer.encode(text)
        assert response["count"] == len(response["token_strs"]) > response["max_model_len"] == 2048
        assert server.post("/detokenize", tokens=response["tokens"])["prompt"] == tokenizer.decode(
            response["tokens"]
        )
        expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        assert server.post("/tokenize", messages=messages)["tokens"] == expected


def test_decisions_are_those_of_chorus_decide(llama):
    state = "I was charged twice."
    teams, levels = {"billing": "Payments", "support": "Faults"}, ["Calm", "Annoyed", "Furious"]
    questions = {
        "urgent": {"type": "noul", "instructions": "Is this urgent?"},
        "team": {"type": "choice", "instructions": "Who answers?", "criteria": teams},
        "anger": {"type": "score", "instructions": "How angry?", "criteria": levels},
    }
    (job,) = run_job("decide", llama, [{"state": state, "questions": questions}]).responses
    choices = [{"value": name, "description": text} for name, text in teams.items()]
    with serve(llama) as server:
        answers = server.post("/v1/systemone", state=state, questions=questions)["answers"]
        urgent, team, anger = (
            server.client()
            .decisions.create(
                model="llama",
                input=[{"role": "user", "content": [{"type": "input_text", "text": state}]}],
                questions=[
                    {"type": "predicate", "instructions": "Is this urgent?", "name": "urgent"},
                    {"type": "choice", "instructions": "Who answers?", "choices": choices},
                    {
                        "type": "score",
                        "instructions": "How angry?",
                        "levels": [{"label": x} for x in levels],
                    },
                ],
            )
            .answers
        )
        typed = {
            "type": "choice",
            "instructions": "Which?",
            "choices": [{"value": True}, {"value": "true"}],
        }
        (answer,) = server.post("/v1/decisions", input=state, questions=[typed])["answers"]
        image = [{"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]}]
        assert "only text" in str(
            server.post("/v1/decisions", input=image, questions=[typed], status=400)
        )
    assert json.dumps([p["value"] for p in answer["probabilities"]]) == '[true, "true"]'
    assert answers["anger"].pop("legend") == {"0": "Calm", "1": "Annoyed", "2": "Furious"}
    assert answers == job
    assert (urgent.name, urgent.probability) == ("urgent", job["urgent"]["noul"])
    assert (team.name, team.choice) == (None, job["team"]["choice"])
    assert {p.value: p.probability for p in team.probabilities} == job["team"]["probabilities"]
    assert (anger.score, anger.confidence) == (job["anger"]["score"], job["anger"]["confidence"])
    assert [(p.value, p.label) for p in anger.probabilities] == list(enumerate(levels))
