"""Tables come back with their columns unchanged, as pyarrow and `datasets` judge."""

import csv
import datetime
import decimal
import gzip
import json
import math
import shlex
from pathlib import Path

import datasets
import huggingface_hub
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from support.cases import SAMPLED
from support.cli import chorus, generate, read_rows, write_rows
from support.emulator import CUDA, emulated
from support.jobs import finished_places, run_record, stop_after_steps

SHORT = ["--max-new-tokens", 4, *SAMPLED]
PROMPTS = ["One, two", 'Say "é"\nnow', "=1+1", "Four; five"]
WHEN = datetime.datetime(1969, 12, 31, 23, 59, 58, 123456)


def column(kind, *values):
    return pa.array([*values, None], kind)


def every_type():
    point = pa.struct([("x", pa.int32()), ("tags", pa.list_(pa.string()))])
    digits = decimal.Decimal
    return pa.table(
        {
            "i64": column(pa.int64(), 2**63 - 1, -(2**63), 2**53 + 1),
            "u64": column(pa.uint64(), 2**64 - 1, 0, 1),
            "u8": column(pa.uint8(), 255, 0, 128),
            "prompt": pa.array(PROMPTS, pa.large_string()),
            "f16": column(pa.float16(), 0.5, 65504.0, 0.1),
            "f32": column(pa.float32(), 0.1, 1e-45, -math.inf),
            "f64": column(pa.float64(), 1 / 3, 5e-324, 1e22),
            "flag": column(pa.bool_(), True, False, True),
            "bytes": column(pa.binary(), b"\x00\xff\n", b"", b"abcd"),
            "fixed": column(pa.binary(2), b"ab", b"\0\0", b"\xff\xfe"),
            "money": column(pa.decimal128(30, 9), digits("1.10"), digits("-1e-9"), digits(0)),
            "naive": column(pa.timestamp("us"), WHEN, datetime.datetime.min, datetime.datetime.max),
            "zoned": column(pa.timestamp("ns", "Asia/Tokyo"), 2**63 - 1, -(2**63) + 1, -1),
            "far": column(pa.timestamp("ms"), 2**62, -(2**62), 0),
            "day": column(pa.date32(), WHEN.date(), datetime.date.max, datetime.date.min),
            "clock": column(pa.time64("us"), WHEN.time(), datetime.time(0), datetime.time(1)),
            "span": column(pa.duration("ms"), -5, 0, 2**60),
            "lists": column(pa.list_(pa.list_(pa.int8())), [[1, None], None, []], [], [[-128]]),
            "point": column(point, {"x": 1, "tags": ["\0", None]}, {"x": None}, {"tags": []}),
            "map": column(pa.map_(pa.string(), pa.int8()), [("a", 1), ("a", None)], [], [("", 0)]),
            "pair": pa.array([[1, 2]] * 4, pa.list_(pa.float32(), 2)),
            "kind": column(pa.dictionary(pa.int8(), pa.string()), "b", "a", "b"),
            "nothing": pa.nulls(4),
        }
    )


def load(*arguments, **options):
    return datasets.load_dataset(*arguments, **options, split="train", cache_dir="cache")


def run(llama, source, output, *flags, **options):
    return chorus("generate", source, output, "--model", llama, *SHORT, *flags, **options)


@pytest.mark.parametrize("write", [pq.write_table, pyarrow.feather.write_feather])
def test_every_type_comes_back_exactly(llama, write):
    table = every_type()
    write(table, "table")
    run(llama, "table", "out.parquet", ranks=2)
    out = pq.read_table("out.parquet")
    assert out.column_names == [*table.column_names, "response", "response_meta"]
    for name in table.column_names:
        assert out[name].type == table[name].type and out[name].equals(table[name]), name


def test_types_that_json_lacks_in_json_lines(llama):
    table = every_type().append_column("nan", pa.array([math.nan, -0.0, 1.0, None]))
    pq.write_table(table, "in.parquet")
    run(llama, "in.parquet", "out.jsonl")
    rows = read_rows("out.jsonl")
    for name in ["i64", "u64", "prompt", "f32", "f64", "flag", "lists", "point", "nothing"]:
        assert [row[name] for row in rows] == table[name].to_pylist()
    assert rows[0]["naive"] == WHEN.isoformat() and rows[0]["bytes"] == "AP8K"
    assert rows[0]["money"] == "1.100000000" and math.isnan(rows[0]["nan"])
    chorus("tokenize", "in.parquet", "ids.parquet", "--model", llama)
    nan, zero, one, null = pq.read_table("ids.parquet")["nan"].to_pylist()
    assert math.isnan(nan) and math.copysign(1, zero) == -1 and (one, null) == (1, None)


def test_json_rows_get_types_that_lose_nothing(llama):
    rows = [
        {"prompt": "a", "big": 2**64 - 1, "huge": 10**30, "real": 1, "any": 1, "keys": {"a": 1}},
        {"prompt": "b", "big": 0, "huge": -1, "real": 0.5, "any": "1", "keys": {"b": [None]}},
        {"late": [{"x": []}, {"x": [1]}], "prompt": "c", "real": None, "empty": {}},
    ]
    run(llama, write_rows(rows), "out.parquet")
    out = load("parquet", data_files="out.parquet")
    names = ["prompt", "big", "huge", "real", "any", "keys", "late", "empty"]
    assert out.column_names == [*names, "response", "response_meta"]
    for name in names:
        assert list(out[name]) == [row.get(name) for row in rows], name


def test_the_same_rows_give_the_same_responses_in_every_format(llama):
    rows = [{"id": str(i), "prompt": prompt} for i, prompt in enumerate(PROMPTS)]
    expected = generate(llama, rows, *SHORT)
    lines = Path("in.jsonl").read_bytes()
    Path("a.json").write_text(json.dumps(rows, indent=2))
    Path("a.jsonl.gz").write_bytes(gzip.compress(lines[:9]) + gzip.compress(lines[9:]))
    Path("a.jsonl.zst").write_bytes(pa.compress(lines, "zstd", asbytes=True))
    for name, separator, encoding in [("a.csv", ";", "utf-8-sig"), ("a.tsv", "\t", "utf-16")]:
        with open(name, "w", newline="", encoding=encoding) as file:
            csv.writer(file, delimiter=separator).writerows([rows[0], *map(dict.values, rows)])
    pq.write_table(pa.Table.from_pylist(rows), "a.parquet", row_group_size=3)
    datasets.Dataset.from_list(rows).save_to_disk("saved", num_shards=2)
    Path("shards/deep").mkdir(parents=True)
    for i, name in enumerate(["shards/a.parquet", "shards/deep/b.parquet"]):
        pq.write_table(pa.Table.from_pylist(rows[2 * i : 2 * i + 2]), name)
    for source in [*map(str, Path().glob("a.*")), "saved", "shards", "shards/**/*.parquet"]:
        run(llama, source, "b.jsonl", "--overwrite")
        assert read_rows("b.jsonl") == expected.rows, source
    text = Path("a.csv").read_text("utf-8-sig")
    piped = run(llama, "-", "-", "--input-format", "csv", stdin=text).stdout
    assert list(map(json.loads, piped.split("\n")[:-1])) == expected.rows


def test_a_table_on_the_emulated_gpu(llama):
    pq.write_table(pa.table({"prompt": PROMPTS[:2]}), "in.parquet")
    flags = [*CUDA, "--max-new-tokens", 2, "--deterministic"]
    run(llama, "in.parquet", "out.parquet", *flags, **emulated())
    rows = generate(llama, PROMPTS[:1], *SHORT, *flags, **emulated()).rows
    assert pq.read_table("out.parquet").to_pylist()[:1] == rows


def test_datasets_opens_outputs_whose_only_error_comes_late(llama):
    count = 2200
    rows = [{"id": 2**60 + i, "prompt": "a", "notes": ["x" * 10_000]} for i in range(count)]
    with open(write_rows(rows), "a") as file:
        file.write('{"id": 1, "prompt": "cut')
    outputs = {"o.jsonl": "json", "o.parquet": "parquet", "folder": None}
    for output, kind in outputs.items():
        run(llama, "in.jsonl", output, "--max-new-tokens", 1, code=3)
        out = load(kind, data_files=output) if kind else load(output)
        assert out.select_columns(list(rows[0]))[:count] == pa.Table.from_pylist(rows).to_pydict()
        assert out[count]["id"] is None and "line 2201" in out[count]["response_meta"]["error"]


def test_a_dataset_keeps_its_features_and_gets_a_card(llama):
    chats = [[{"role": "user", "content": prompt}] for prompt in ["Hi", "x " * 200, "Ho"]]
    features = {
        "chat": datasets.List(datasets.Json()),
        "label": datasets.ClassLabel(names=["n", "y"]),
    }
    columns = {"chat": [*chats, []], "label": [0, 1, 1, 0]}
    source = datasets.Dataset.from_dict(columns, features=datasets.Features(features))
    datasets.DatasetDict(test=source, other=source.select([0])).save_to_disk("saved")
    assert "one of other, test" in run(llama, "saved", "out/", code=2).stderr
    Path("job.yaml").write_text("messages-column: chat\nhf-token: hf_secret\nmax-seq-length: 99\n")
    flags = ["--split", "test", "--config", "job.yaml", "--system", "It's ```<b>\n# odd"]
    run(llama, "saved", "out/", *flags, "--tp", 2, ranks=2, code=3)
    out = datasets.load_dataset(str(Path("out").resolve()), split="test", cache_dir="cache")
    assert out.features["label"] == features["label"] and list(out["chat"]) == columns["chat"]

    card = huggingface_hub.DatasetCard.load("out/README.md")
    assert "synthetic" in card.data.tags and card.data.size_categories == ["n<1K"]
    facts = ["`saved`, split `test`", "the column `chat`", "`llama`", "2 ranks on `cpu"]
    facts += [f"{datetime.datetime.now(datetime.UTC):%Y}-", "4 in all", "1 skipped", "1 failed"]
    assert all(fact in card.text for fact in facts) and "hf_secret" not in card.content
    words = shlex.split(card.text.split("````sh\n")[1].split("\n````\n")[0])
    (shard,) = Path("out/data").iterdir()
    data = shard.read_bytes()
    Path("llama").symlink_to(llama)
    chorus(*words[1:], "--overwrite", code=3)
    assert shard.name == "test-00000-of-00001.parquet" and shard.read_bytes() == data


def test_a_folder_is_replaced_only_if_it_is_a_dataset_of_ours(llama):
    write_rows(PROMPTS)
    Path("out").mkdir()
    run(llama, "in.jsonl", "out")
    Path("out/README.md").write_text("edited")
    assert "nothing is left to do" in run(llama, "in.jsonl", "out/").stderr
    assert "another job" in run(llama, "in.jsonl", "out", "--seed", 99, code=2).stderr
    assert "both the input and" in run(llama, "out", "out", "--overwrite", code=2).stderr
    Path("out/data/mine.txt").write_text("mine")
    assert "holds data/mine.txt" in run(llama, "in.jsonl", "out", "--overwrite", code=2).stderr
    assert sorted(p.name for p in Path().glob("out*")) == ["out", "out.run.json"]


def test_an_output_inside_the_input_folder_is_no_input(llama):
    Path("shards").mkdir()
    write_rows(PROMPTS, "shards/a.jsonl")
    run(llama, "shards", "shards/out.jsonl")
    assert "nothing is left to do" in run(llama, "shards", "shards/out.jsonl").stderr


def test_shards_whose_types_differ(llama):
    Path("in").mkdir()
    pq.write_table(pa.table({"prompt": ["a"], "n": pa.array([1], pa.int8()), "x": [1]}), "in/1.pq")
    pq.write_table(pa.table({"prompt": ["b"], "n": [2**40], "x": ["s"], "y": [b"\0"]}), "in/2.pq")
    run(llama, "in", "out.parquet")
    out = load("parquet", data_files="out.parquet")[:]
    assert (out["n"], out["x"], out["y"]) == ([1, 2**40], [1, "s"], [None, b"\0"])


def test_a_repeated_header_is_passed_over_with_one_notice(llama):
    Path("in.csv").write_text("".join(f"id,prompt\n{i},Hi\n" for i in range(3)))
    stderr = run(llama, "in.csv", "out.jsonl").stderr
    assert [row["id"] for row in read_rows("out.jsonl")] == ["0", "1", "2"]
    assert stderr.count("repeats the header") == 1 and "in.csv line 3 repeats" in stderr


def test_csv_output_holds_no_formula(llama):
    cells = ["=1+1", " @x", "-1.5", "+a", 'a "b"\r\nc;d']
    rows = [{"prompt": cell, "list": [1], "none": None} for cell in cells]
    expected = generate(llama, rows, *SHORT).rows
    run(llama, "in.jsonl", "out.csv")
    with open("out.csv", newline="") as file:
        out = list(csv.DictReader(file))
    assert [row["prompt"] for row in out] == ["'=1+1", "' @x", "-1.5", "'+a", cells[-1]]
    for row, wanted in zip(out, expected, strict=True):
        assert row["response"].removeprefix("'") == wanted["response"].removeprefix("'")
        assert json.loads(row["response_meta"]) == wanted["response_meta"]
        assert (row["list"], row["none"]) == ("[1]", "")
    # Responses take the same path.
    Path("done.jsonl").write_text(json.dumps(expected[0] | {"response": "=cmd()"}) + "\n")
    Path("done.jsonl.run.json").write_text(json.dumps(run_record()))
    chorus("status", "done.jsonl", "--export", "done.csv")
    assert ",'=cmd()," in Path("done.csv").read_text()


@pytest.mark.parametrize("flags", [[], ["--prompt-column", "questoin"], ["--messages-column", "q"]])
def test_a_wrong_column_is_refused_with_the_list(llama, flags):
    pq.write_table(pa.table({"id": [1], "question": ["Why?"]}), "in.parquet")
    Path("in.csv").write_text("Title\nid;question\n1;Why?\n")
    for source in ("in.parquet", "in.csv"):
        assert "columns are id, question" in run(llama, source, "o.csv", *flags, code=2).stderr
    assert not list(Path().glob("o.*"))


def test_damaged_files_are_refused_by_name(llama):
    pq.write_table(every_type(), "whole.parquet")
    pyarrow.feather.write_feather(every_type(), "whole.arrow")
    Path("whole.jsonl.gz").write_bytes(gzip.compress(b'{"prompt": "a"}\n' * 5000))
    for whole in list(Path().glob("whole.*")):
        cut = Path(whole.name.replace("whole", "cut"))
        cut.write_bytes(whole.read_bytes()[:-20])
        assert cut.name in run(llama, cut, "out.jsonl", code=2).stderr


def test_a_table_is_resumed_exported_and_retried(llama):
    table = pa.concat_tables([every_type().drop_columns("kind")] * 30)
    lengths = [{"max_new_tokens": 100 if i == 2 else 40} for i in range(len(table))]
    table = table.append_column("sampling", pa.array(lengths))
    pq.write_table(table, "in.parquet", row_group_size=7)
    job = ["generate", "in.parquet", "out.parquet", "--model", llama, *SAMPLED, "--ignore-eos"]
    chorus(*job)
    expected = Path("out.parquet").read_bytes()
    Path("out.parquet").unlink()

    small_cache = ["--kv-cache-buffer-size-gb", 80 * 2560 / 2**30]
    stop_after_steps(200, [*job, "--max-batch-size", 1, *small_cache])
    finished = finished_places(Path("out.parquet.journal"))
    assert finished and len(table) - 1 not in finished
    chorus("status", "out.parquet", "--export", "early.parquet", code=75)
    early = pq.read_table("early.parquet")
    assert early.select(table.column_names).equals(pq.read_table("in.parquet"))
    assert early["response_meta"][-1].as_py()["finish_reason"] == "interrupted"

    chorus(*job, *small_cache, ranks=2, code=3)
    chorus(*job, "--retry-errors")
    assert json.loads(Path("out.parquet.run.json").read_text())["resumed_rows"] == len(table) - 1
    assert Path("out.parquet").read_bytes() == expected and not Path("out.parquet.retry").exists()
    chorus("status", "out.parquet", "--export", "copy.parquet")
    assert pq.read_table("copy.parquet").equals(pq.read_table("out.parquet"))
