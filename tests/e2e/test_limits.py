"""Input past a limit is refused with the limit's name, in a gigabyte of memory."""

import json
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.cli import chorus, command, peak_bytes, read_rows, write_rows
from support.machine import BUILD

pytestmark = pytest.mark.skipif(BUILD.name == "sanitizers", reason="ASan maps terabytes")
LONG = "x" * (65 << 20)
GOOD = '{"prompt": "a"}'


def tokenize(llama, source, *flags, code):
    words = command("tokenize", source, "--model", llama, "--threads", 2, *flags)
    capped = ["bash", "-c", 'ulimit -v 1000000; exec "$@"', "-", *words]
    done = subprocess.run(capped, capture_output=True, text=True, timeout=120)
    assert done.returncode == code, done.stderr
    return [json.loads(line)["tokenize_meta"]["error"] for line in done.stdout.splitlines()] or [
        done.stderr
    ]


@pytest.mark.parametrize("form", ["{}\n{}\n", "[{},\n{}]"])
def test_json_that_is_too_long_or_deep_spoils_one_row(llama, form):
    for value, limit in [(f'"{LONG}"', "64 MiB"), ("[" * 10**6 + "]" * 10**6, "200 levels")]:
        Path("in.json").write_text(form.format(f'{{"prompt": {value}}}', GOOD))
        bad, good = tokenize(llama, "in.json", code=3)
        assert limit in bad and good == ""


@pytest.mark.parametrize(
    ("column", "piece", "count", "reason"),
    [
        ("prompt", "a b ", 14_000_000, "skipped"),
        ("prompt", "a", 56_000_000, "skipped"),
        ("prompt_token_ids", [7], 18_000_000, "error"),
        ("other", [{}], 14_000_000, "error"),
    ],
    ids="abcd",
)
def test_a_row_just_below_the_limit_ends_no_job(llama, column, piece, count, reason):
    job = ["generate", write_rows([{"prompt": "a", column: piece * count}, GOOD]), "out.jsonl"]
    words = command(*job, "--model", llama, "--threads", 2, "--kv-cache-buffer-size-gb", 0.01)
    chorus(f"--as={2 << 30}", *words, "--max-errors", 1, "--device", "cpu", program="prlimit")
    reasons = [row["response_meta"]["finish_reason"] for row in read_rows("out.jsonl")]
    assert reasons == [reason, "length"]


def test_memory_does_not_follow_the_other_columns(llama):
    write_rows({"prompt": f"Row {i}", "page": "x" * 10**6} for i in range(300))
    flags = ["--model", llama, "--max-new-tokens", 4, "--threads", 2, "--device", "cpu"]
    assert peak_bytes("generate", "in.jsonl", "out.jsonl", *flags) < 150e6


def test_a_table_cell_that_is_too_long_spoils_one_row(llama):
    pq.write_table(pa.table({"prompt": [LONG, "a"]}), "in.parquet", compression="zstd")
    bad, good = tokenize(llama, "in.parquet", code=3)
    assert "in.parquet row 1" in bad and "64 MiB" in bad and good == ""


def test_a_table_that_decodes_to_gigabytes(llama):
    column = pa.DictionaryArray.from_arrays(pa.array([0] * 200, pa.int8()), [LONG[: 60 << 20]])
    pq.write_table(
        pa.table({"prompt": column}), "in.parquet", compression="zstd", store_schema=False
    )
    assert "in.parquet" in tokenize(llama, "in.parquet", code=2)[0]


@pytest.mark.parametrize(
    ("text", "limit"),
    [(f'id,prompt\n1,"{LONG}', "64 MiB"), ("a," * 10**5, "65536 columns")],
    ids="ab",
)
def test_csv(llama, text, limit):
    Path("in.csv").write_text(text)
    assert limit in tokenize(llama, "in.csv", code=2)[0]


@pytest.mark.parametrize(
    ("name", "byte", "codec"),
    [("in.jsonl.gz", b"x", "gzip"), ("in.jsonl.zst", b"\n", "zstd"), ("in.csv.zst", b"\n", "zstd")],
)
def test_a_small_file_that_decompresses_to_ten_gigabytes(llama, name, byte, codec):
    Path(name).write_bytes(pa.compress(byte * 10**7, codec, asbytes=True) * 1000)
    assert "128 MiB" in tokenize(llama, name, code=2)[0]


@pytest.mark.parametrize(
    "source",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{{ prompt * 10 ** 10 }}",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    ],
)
def test_a_prompt_template_that_runs_away(llama, source):
    Path("p.jinja").write_text(source)
    Path("in.jsonl").write_text(f"{GOOD}\n" * 1000)
    assert "the template" in tokenize(llama, "in.jsonl", "--prompt-template", "p.jinja", code=2)[0]
