"""Responses that follow a schema, a regular expression, a list of choices or a grammar."""

import collections
import json
import re
import signal
from pathlib import Path

import check_output
import datasets
import jsonschema
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.stats
import torch
from support.cli import DETAILS, chat, chorus, generate, read_rows, write_rows
from support.emulator import CUDA, emulated
from support.jobs import export, has_partial_rows, held, run_record, stop_after_steps, wait_until
from support.machine import hub_model
from support.matrix import with_quick
from support.models import SMOLLM, copy_model, edit_json, load_reference
from support.structured import PERSON, VARIED_SCHEMAS

SAMPLED = ["--temperature", 1, "--max-new-tokens", 120]
SUM = 'root ::= term ("+" term){1,3}\nterm ::= [0-9] | "(" [a-c] ")"'


def prompts(count, **sampling):
    return [
        {"prompt": f"Row {i}:"} | ({"sampling": sampling} if sampling else {}) for i in range(count)
    ]


def assert_valid(row, schema):
    if row["response_meta"]["finish_reason"] == "length":
        assert row["response_parsed"] is None
        return
    assert row["response_meta"]["finish_reason"] == "eos", row
    assert row["response_parsed"] == json.loads(row["response"])
    jsonschema.validate(
        row["response_parsed"],
        schema,
        format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER,
    )


def test_a_schema_from_a_file_the_command_line_a_config_or_a_row(llama):
    Path("person.json").write_text(
        json.dumps(PERSON, indent=2), encoding="utf-8-sig", newline="\r\n"
    )
    job = generate(llama, prompts(20), "--json-schema", "person.json", *SAMPLED)
    assert set(job.meta("finish_reason")) == {"eos"}
    assert list(job.rows[0]) == ["prompt", "response", "response_parsed", "response_meta"]
    for row in job.rows:
        assert_valid(row, PERSON)
    assert len(set(job.responses)) == 20

    Path("job.yaml").write_text(f"json-schema: {json.dumps(PERSON)}\n")
    wrapped = {"type": "json_schema", "json_schema": {"name": "person", "schema": PERSON}}
    for rows, flags in [
        (prompts(20), ["--json-schema", json.dumps(PERSON)]),
        (prompts(20), ["--json-schema", json.dumps(wrapped)]),
        (prompts(20), ["--json-schema", json.dumps(wrapped["json_schema"])]),
        (prompts(20), ["--config", "job.yaml"]),
        (prompts(20, json_schema=PERSON), []),
        (prompts(20, json_schema=json.dumps(PERSON)), ["--regex", "x"]),
        (prompts(20, structured_outputs={"json": PERSON}), []),
        (prompts(20, response_format=wrapped), []),
    ]:
        other = generate(llama, rows, *flags, *SAMPLED)
        assert other.responses == job.responses and "response_parsed" in other.rows[0]


def test_the_other_kinds(llama):
    pattern = r"[A-F]{2}-\d{1,3}( é)?"
    for text in generate(llama, prompts(30), "--regex", pattern, *SAMPLED).responses:
        assert re.fullmatch(pattern, text)
    choices = ["no", "not at all", 'a "b"\n', "日本", "1"]
    job = generate(llama, prompts(60), "--one-of", *choices, *SAMPLED, "--temperature", 20)
    assert set(job.responses) == set(choices) and "response_parsed" not in job.rows[0]
    Path("sum.ebnf").write_text(SUM)
    for text in generate(llama, prompts(30), "--grammar", "sum.ebnf", *SAMPLED).responses:
        assert re.fullmatch(r"(\d|\([a-c]\))(\+(\d|\([a-c]\))){1,3}", text)
    job = generate(llama, prompts(30), "--json-object", *SAMPLED)
    assert "eos" in job.meta("finish_reason")
    for row in job.rows:
        assert_valid(row, {"type": "object"})


def test_an_answer_keeps_its_tags_and_its_first_space(llama):
    pattern = " ?<think>[a-c]{3}</think> [0-9]"
    job = generate(llama, [chat("Hi")], "--regex", pattern, "--n", 8, *SAMPLED, "--split-reasoning")
    assert all(re.fullmatch(pattern, text) for text in job.responses)
    assert not any(row["response_reasoning"] for row in job.rows)


@pytest.mark.parametrize("choices", [["the", "no"], [" the", "no"]])
def test_a_decoder_that_drops_the_first_space(llama, choices):
    """The model may then start a reply as it is used to, unless that space would matter."""
    model = copy_model(llama)
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    decoder = json.loads((model / "tokenizer.json").read_text())["decoder"]
    edit_json(model / "tokenizer.json", decoder={"type": "Sequence", "decoders": [decoder, strip]})
    flags = ["--one-of", *choices, "--n", 60, "--temperature", 50, "--return-token-ids"]
    job = generate(model, [chat("Hi")], *flags)
    assert set(job.responses) == set(choices)
    tokenizer = check_output.load_tokenizer(llama)
    written = {tokenizer.decode(ids[:-1]) for ids in job.meta("generated_token_ids")}
    assert written == {*choices, *([" the", " no"] if choices[0] == "the" else [])}


def test_a_row_may_ask_for_plain_text(llama):
    rows = prompts(1, response_format={"type": "text"})
    assert generate(llama, rows, "--regex", "a").responses == generate(llama, prompts(1)).responses


def test_an_integer_without_bounds_fits_a_table(llama):
    flags = ["--json-schema", '{"type": "integer"}', "--logit-bias", '{"2": -100}', *SAMPLED]
    values = [row["response_parsed"] for row in generate(llama, prompts(20), *flags).rows]
    assert 10**18 < max(map(abs, values)) < 2**63


def test_a_job_keeps_its_columns_when_its_first_rows_change(llama):
    arguments = ["generate", "in.jsonl", "out.jsonl", "--model", llama, "--max-new-tokens", 2]
    for rows in [prompts(1) + prompts(1, json_object=True), prompts(2)]:
        write_rows(rows)
        chorus(*arguments)
    assert all("response_parsed" in row for row in read_rows("out.jsonl"))


def test_a_value_that_was_cut_short_is_null_though_it_looks_whole(llama):
    flags = ["--json-schema", '{"type": "integer", "minimum": 1}', "--max-new-tokens", 1]
    (row,) = generate(llama, prompts(1), *flags).rows
    assert row["response"].isdigit() and row["response_parsed"] is None


def test_a_keyword_that_no_mask_enforces_is_checked_afterwards(llama):
    schema = {"type": "array", "items": {"enum": [1, 2, 3, 4, 5]}, "minItems": 2, "maxItems": 2}
    flags = ["--json-schema", json.dumps(schema | {"uniqueItems": True})]
    job = generate(llama, prompts(40), *flags, *SAMPLED, "--temperature", 20, code=3)
    assert "uniqueItems can only be checked afterwards" in job.stderr
    assert set(job.meta("finish_reason")) == {"eos", "error"}
    for row in job.rows:
        first, second = json.loads(row["response"])
        assert row["response_parsed"] == (None if first == second else [first, second])
        assert ("uniqueItems" in row["response_meta"]["error"]) == (first == second)


def nested(depth):
    return {"type": "array", "items": nested(depth - 1)} if depth else {}


def test_a_bad_constraint_fails_only_its_own_rows(llama):
    bad = {
        "json_schema": {"json_schema": {"type": "text"}},
        "other.json": {"json_schema": {"$ref": "other.json"}},
        "deep": {"json_schema": nested(190)},
        "limit": {"json_schema": {"description": "x" * 5_000_000}},
        "regex": {"regex": "(a"},
        "grammar": {"grammar": "root ::= missing"},
        "not empty": {"one_of": []},
        "one constraint": {"regex": "a", "one_of": ["b"]},
        "twice": {"regex": "a", "structured_outputs": {"regex": "b"}},
        "ignore_eos": {"regex": "a", "ignore_eos": True},
        "whitespace_pattern": {"structured_outputs": {"regex": "a", "whitespace_pattern": " "}},
    }
    rows = [{"prompt": "Hi", "sampling": own} for own in [*bad.values(), {"regex": "a"}, {}]]
    job = generate(llama, rows, code=3)
    for line, (word, error) in enumerate(zip(bad, job.meta("error"), strict=False), 1):
        assert error.startswith(f"in.jsonl line {line}: ") and word in error
    assert job.meta("error")[-2:] == ["", ""] and job.responses[-2] == "a"
    assert job.data == generate(llama, rows, code=3).data


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--json-schema", "missing.json"], "missing.json"),
        (["--json-schema", '{"type": '], "--json-schema"),
        (["--json-schema", '{"$ref": "other.json"}'], "$ref"),
        (["--regex", "a", "--json-object"], "one constraint"),
        (["--json-schema", '{"name": "str", "age": "int"}'], "no keyword"),
        (["--regex", "(a"], "regex"),
        (["--regex", "a", "--ignore-eos"], "end token"),
        (["--logit-bias", '{"the": 1}'], "token ids"),
        (["--logit-bias", '{"521": 1}'], "outside the vocabulary"),
    ],
)
def test_a_job_with_a_bad_constraint_does_not_start(llama, flags, message):
    done = chorus("generate", write_rows(prompts(1)), "out.jsonl", "--model", llama, *flags, code=2)
    assert message in done.stderr and not list(Path().glob("out.jsonl*"))


def masked_distribution(model, prompt, choices, temperature):
    """The probability of each sequence of tokens that spells a choice, by transformers."""
    reference, tokenizer = load_reference(model), check_output.load_tokenizer(model)
    ordinary = set(range(len(tokenizer))) - set(tokenizer.all_special_ids)
    pieces = {id: tokenizer.decode([id]) for id in ordinary}
    probabilities, paths = {}, [((), "", 1.0)]
    while paths:
        ids, text, probability = paths.pop()
        allowed = [id for id in pieces if any(c.startswith(text + pieces[id]) for c in choices)]
        allowed += [tokenizer.eos_token_id] * (text in choices)
        with torch.no_grad():
            logits = reference(torch.tensor([[*prompt, *ids]])).logits[0, -1]
        for id, share in zip(allowed, (logits[allowed] / temperature).softmax(0), strict=True):
            if id == tokenizer.eos_token_id:
                probabilities[*ids, id] = probability * share.item()
            else:
                paths.append(((*ids, id), text + pieces[id], probability * share.item()))
    return probabilities


@pytest.mark.parametrize("gpu", [False, True])
def test_frequencies_under_a_mask_are_those_of_transformers(llama, gpu):
    prompt, choices, count = [5, 80, 300], ["in", "int", "the", "ore", "7"], 400 if gpu else 6000
    expected = masked_distribution(llama, prompt, choices, temperature=1.5)
    flags = ["--one-of", *choices, "--temperature", 1.5, "--n", count, "--return-token-ids"]
    flags += CUDA if gpu else ["--dtype", "fp32"]
    job = generate(llama, [{"prompt_token_ids": prompt}], *flags, **(emulated() if gpu else {}))
    seen = collections.Counter(map(tuple, job.meta("generated_token_ids")))
    assert set(seen) <= set(expected)

    # The test needs about five of each, so the rarest count as one with the next rarest.
    order = sorted(expected, key=expected.get)
    rare = 1 + sum(count * expected[ids] < 5 for ids in order)
    groups = [order[:rare], *([ids] for ids in order[rare:])]
    observed = [sum(seen[ids] for ids in group) for group in groups]
    shares = [sum(expected[ids] for ids in group) for group in groups]
    assert len(groups) >= 6
    wanted = [count * share / sum(shares) for share in shares]
    assert scipy.stats.chisquare(observed, wanted).pvalue > 0.001


def test_a_logit_bias_is_added_before_the_penalties(llama):
    prompt, biases = [5, 80, 300], {80: 2.5, 7: -100, 300: -1.0, 9: 4.0}
    flags = [
        "--temperature",
        1,
        "--repetition-penalty",
        1.5,
        "--max-new-tokens",
        1,
        "--dtype",
        "fp32",
    ]
    flags += ["--top-n-logprobs", 521, "--logprobs-mode", "processed", "--skip-prompt-log-probs"]
    job = generate(
        llama, [{"prompt_token_ids": prompt}], *flags, "--logit-bias", json.dumps(biases)
    )
    with torch.no_grad():
        logits = load_reference(llama)(torch.tensor([prompt])).logits[0, -1]
    logits[list(biases)] += torch.tensor(list(biases.values()))
    logits[prompt] = torch.where(logits[prompt] < 0, logits[prompt] * 1.5, logits[prompt] / 1.5)
    listed = {entry["id"]: entry["logprob"] for entry in job.meta("top_logprobs")[0][0]}
    for id in [5, 80, 300, 9, 100]:
        assert listed[id] == pytest.approx(logits.log_softmax(0)[id].item(), abs=1e-3)
    assert listed.get(7, -100) < -90


def mixed_rows(new_tokens):
    """Rows with each kind of constraint, among rows with none."""
    kinds = [
        {"json_schema": PERSON},
        {},
        {"regex": "(one, two, three: [a-z]{2}; ){1,9}", "repetition_penalty": 0.5},
        {"grammar": SUM, "logit_bias": {"30": 3}},
        {"one_of": ["the first of the two choices", "the other"], "temperature": 0},
        {"json_object": True, "top_p": 0.9},
    ]
    limit = {"temperature": 1, "max_new_tokens": new_tokens}
    return [{"prompt": f"Row {i}:", "sampling": limit | own} for i, own in enumerate(kinds * 2)]


@pytest.mark.parametrize(
    "name", with_quick(["llama", "qwen3_moe", "qwen3_5"], "llama", "qwen3_moe")
)
def test_the_same_bytes_on_every_layout(tiny, name):
    model, rows = tiny / name, mixed_rows(60)
    plain = generate(model, rows, *DETAILS, "--no-speculate")
    assert plain.record["drafted_tokens"] == 0 < plain.record["masked_steps"]
    layouts = [([], None), (["--max-batch-size", 1], None), (["--ep", 2], 2)]
    if name != "qwen3_moe":
        layouts[2:] = [
            (["--max-batch-tokens", 5, "--engine", "static"], None),
            (["--tp", 2], 2),
            (["--tp", 2, "--pp", 2], 4),
            (["--pp", 3], 3),
            ([], 2),
        ]
    for layout, ranks in layouts:
        job = generate(model, rows, *DETAILS, *layout, ranks=ranks)
        assert job.data == plain.data, layout
        if layout == ["--max-batch-size", 1]:
            assert 0 < job.record["accepted_tokens"] < job.record["drafted_tokens"]


@pytest.mark.parametrize(
    ("name", "layout", "ranks"),
    with_quick(
        [("llama", "--tp 1", None), ("llama", "--tp 2 --pp 2", 4), ("qwen3_moe", "--ep 2", 2)],
        ("llama", "--tp 1", None),
    ),
)
def test_the_same_bytes_on_a_gpu(tiny, name, layout, ranks):
    model, rows, flags = tiny / name, mixed_rows(14)[:7], [*DETAILS, *CUDA, "--deterministic"]
    plain = generate(model, rows, *flags, "--no-speculate", "--no-cuda-graphs", **emulated())
    assert re.match(r'\{"name": ', plain.responses[0]) and plain.responses[2].startswith("one, t")
    for more in [["--no-speculate"], ["--max-batch-size", 2]]:
        job = generate(model, rows, *flags, *layout.split(), *more, ranks=ranks, **emulated())
        assert job.data == plain.data, more


def test_logits_follow_a_forward_pass_that_was_replayed(llama):
    """Steps that start a prompt and steps that only decode take turns, and all become graphs."""
    flags = ["--regex", "[a-z]{3,8}", "--temperature", 1, "--max-batch-size", 2, "--no-speculate"]
    flags += [*DETAILS, "--skip-prompt-log-probs", *CUDA, "--deterministic"]
    expected = generate(llama, prompts(8), *flags, "--no-cuda-graphs", **emulated())
    assert generate(llama, prompts(8), *flags, **emulated()).data == expected.data


def test_a_row_resumes_in_the_middle_of_its_constraint(llama):
    # The job's own schema is compiled before the first step, so every row has all the steps.
    flags = [*DETAILS, *SAMPLED, "--json-schema", json.dumps(PERSON)]
    expected = generate(llama, prompts(5), *flags).data
    arguments = ["generate", "in.jsonl", "out.jsonl", "--model", llama, *flags]
    stop_after_steps(9, [*arguments, "--overwrite", "--no-speculate"])
    partial = [row for row in export() if row["response_meta"]["finish_reason"] == "interrupted"]
    assert partial[0]["response"].startswith('{"na') and partial[0]["response_parsed"] is None

    with held(20, *arguments, "--no-speculate") as (job, _):
        wait_until(job, has_partial_rows)
        job.send_signal(signal.SIGKILL)
    chorus(*arguments, "--tp", 2, ranks=2)
    assert Path("out.jsonl").read_bytes() == expected and run_record()["resumed_tokens"] > 0


def test_a_job_does_not_resume_with_another_schema(llama):
    arguments = ["generate", write_rows(prompts(2)), "out.jsonl", "--model", llama, *SAMPLED]
    Path("schema.json").write_text(json.dumps(PERSON))
    stop_after_steps(3, [*arguments, "--json-schema", "schema.json"])
    Path("schema.json").write_text(json.dumps(PERSON | {"required": []}))
    assert "--json-schema " in chorus(*arguments, "--json-schema", "schema.json", code=2).stderr
    chorus(*arguments, "--json-schema", json.dumps(PERSON))


def test_a_table_is_typed_by_the_schema_and_not_by_the_values(llama, tmp_path):
    schema = PERSON | {"properties": PERSON["properties"] | {"share": {"type": "number"}}}
    fields = [("name", pa.string()), ("age_in_whole_years", pa.int64())]
    fields += [("tags", pa.list_(pa.string())), ("share", pa.float64())]
    flags = ["--model", llama, "--json-schema", json.dumps(schema), *SAMPLED]
    write_rows(prompts(12))
    chorus("generate", "in.jsonl", "out.jsonl", *flags)
    values = [row["response_parsed"] for row in read_rows("out.jsonl")]

    chorus("generate", "in.jsonl", "folder/", *flags)
    loaded = datasets.load_dataset("folder", split="train", cache_dir=tmp_path / "cache")
    assert loaded.features.arrow_schema.field("response_parsed").type == pa.struct(fields)
    assert list(loaded["response_parsed"]) == [
        value and {"share": None} | value for value in values
    ]

    chorus("generate", "in.jsonl", "cut.parquet", *flags, "--max-new-tokens", 2)
    column = pq.read_table("cut.parquet")["response_parsed"]
    assert column.type == pa.struct(fields) and column.null_count == 12


def test_schemas_in_the_rows_of_a_table(llama):
    """Arrow pads each schema with the other's keys."""
    schemas = [
        PERSON,
        {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]},
    ]
    rows = [{"prompt": "Hi", "sampling": {"json_schema": schema}} for schema in schemas]
    pq.write_table(pa.Table.from_pylist(rows), "in.parquet")
    chorus("generate", "in.parquet", "table.jsonl", "--model", llama, *SAMPLED)
    expected = generate(llama, rows, *SAMPLED).responses
    assert [row["response"] for row in read_rows("table.jsonl")] == expected


@pytest.mark.parametrize("samples", with_quick([1, 10], 1, others="real-models"))
def test_a_real_model_on_thirty_schemas(samples):
    rows = [
        chat(f"Give a short example as JSON for this schema: {json.dumps(schema)}")
        | {"sampling": {"json_schema": schema}}
        for schema in VARIED_SCHEMAS
    ]
    flags = ["--temperature", 0.9, "--n", samples, "--max-new-tokens", 100]
    job = generate(hub_model(SMOLLM, weights=True), rows, *flags)
    assert len(job.rows) == 30 * samples
    for row in job.rows:
        assert_valid(row, row["sampling"]["json_schema"])
    assert job.meta("finish_reason").count("eos") > 0.75 * len(job.rows)
