"""Files as pandas, Spark, Excel and earlier jobs leave them."""

import bz2
import csv
import datetime
import gzip
import io
import json
import lzma
import shlex
import zipfile
from pathlib import Path

import datasets
import jinja2
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.cli import chorus, generate, read_rows, write_rows

ROWS = [{"id": "1", "prompt": "Zażółć gęślą jaźń"}, {"id": "2", "prompt": "Why, é?"}]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS).encode()


def run(llama, source, output="out.jsonl", *flags, code=0):
    flags = ["--model", llama, "--max-new-tokens", 2, "--threads", 1, "--overwrite", *flags]
    return chorus("generate", source, output, *flags, code=code).stderr


def columns_of(llama, source, *flags):
    run(llama, source, "out.jsonl", *flags)
    return [{k: v for k, v in r.items() if "response" not in k} for r in read_rows("out.jsonl")]


def errors_of(llama, source, *flags, code=3):
    run(llama, source, "out.jsonl", *flags, code=code)
    return [row["response_meta"]["error"] for row in read_rows("out.jsonl")]


def assert_comes_back(llama, source):
    run(llama, source, "out.parquet")
    out = pd.read_parquet("out.parquet").drop(columns=["response", "response_meta"])
    pd.testing.assert_frame_equal(out, pd.read_parquet(source))


def test_categories_keep_their_order_and_outgrow_their_index(llama):
    Path("in").mkdir()
    sizes = pd.Categorical(["large", "small"] * 50, ["small", "unused", "large"], ordered=True)
    for shard in "ab":
        topics = pd.Categorical([f"{shard}{i}" for i in range(100)])
        pd.DataFrame({"prompt": "Hi", "topic": topics, "size": sizes}).to_parquet(
            f"in/{shard}.parquet"
        )
    assert_comes_back(llama, "in")


def test_partition_columns(llama):
    frame = pd.DataFrame(
        {"prompt": list("abc"), "lang": ["en", "pt/BR", "en"], "year": [2, 10, 10]}
    )
    frame.to_parquet("in", partition_cols=["lang", "year"])
    expected = pq.read_table("in").to_pylist()
    assert columns_of(llama, "in") == columns_of(llama, "in/**/*.parquet") == expected
    run(llama, "in", "out.parquet")
    out = pd.read_parquet("out.parquet")
    assert out["lang"].equals(pd.read_parquet("in")["lang"]) and list(out["year"]) == [10, 2, 10]


def test_partition_values_that_only_look_like_numbers(llama):
    frame = pd.DataFrame({"prompt": list("abc"), "zip": ["007", "01001", "1001"]})
    frame.to_parquet("in", partition_cols=["zip"])
    assert columns_of(llama, "in") == frame.to_dict("records")


def test_an_index_that_pandas_stores_as_a_range(llama):
    frame = pd.DataFrame({"prompt": "Hi"}, index=pd.RangeIndex(900, 0, -3, name="id"))
    frame.to_parquet("in.parquet")
    assert columns_of(llama, "in.parquet") == frame.reset_index().to_dict("records")
    run(llama, "in.parquet", "out.parquet", "--n", 2, "--temperature", 1, "--max-samples", 2)
    assert pd.read_parquet("out.parquet").index.equals(frame.index[:2].repeat(2))


def test_shards_whose_metadata_differs(llama):
    for name, values in [("a", pd.array([1], "Int64")), ("b", [0.5])]:
        pd.DataFrame({"prompt": "Hi", "x": values}).to_parquet(f"{name}-in.parquet")
    run(llama, "*-in.parquet", "out.parquet")
    assert list(pd.read_parquet("out.parquet")["x"]) == [1, 0.5]
    for name, labels in [("a", ["neg", "pos"]), ("b", ["pos", "neg"])]:
        shard = datasets.Dataset.from_dict({"prompt": ["Hi"], "label": [0]})
        shard.cast_column("label", datasets.ClassLabel(names=labels)).to_parquet(
            f"{name}-in.parquet"
        )
    assert "label has other class labels" in run(llama, "*-in.parquet", "out.parquet", code=2)


@pytest.mark.parametrize(
    ("kind", "log", "part"),
    [  # Delta, Iceberg and Paimon are as deltalake, PyIceberg and PyPaimon write them.
        ("Delta", "_delta_log/00000000000000000000.json", "lang=en"),
        ("Hudi", ".hoodie/hoodie.properties", "lang=en"),
        ("Iceberg", "metadata/snap-5677284790056486298-0-7a4df216.avro", "data/lang=en"),
        ("Paimon", "manifest/manifest-list-d580ab66-0", "bucket-0"),
        ("Spark streaming", "_spark_metadata/0", "lang=en"),
    ],
)
def test_a_table_with_a_log_is_no_plain_folder(llama, kind, log, part):
    table = Path("lake/table")
    (table / part).mkdir(parents=True)
    pd.DataFrame(ROWS).to_parquet(table / part / "part-0.parquet")
    (table / "metadata").mkdir()
    (table / "metadata/part-0.metadata.avro").touch()
    run(llama, table)
    assert len(read_rows("out.jsonl")) == len(ROWS)
    (table / log).parent.mkdir(exist_ok=True)
    (table / log).write_text("{}")
    Path("links").mkdir()
    Path("links/part").symlink_to((table / part).resolve())
    for source in ("lake", table, table / part, "lake/**/*.parquet", "links"):
        assert f"lake/table is a table whose rows depend on its {kind} log" in run(
            llama, source, code=2
        )


@pytest.mark.parametrize("source", ["in", "in/**/*.parquet"])
def test_what_a_failed_task_of_spark_left(llama, source):
    Path("in/_temporary/0/attempt_1").mkdir(parents=True)
    for folder in ("in", "in/_temporary/0/attempt_1"):
        pd.DataFrame(ROWS).to_parquet(f"{folder}/part-0.parquet")
    assert columns_of(llama, source) == pq.read_table("in").to_pylist()


def test_a_partition_is_a_split_only_if_all_are(llama):
    frame = pd.DataFrame({"prompt": list("abc"), "task": ["chat", "eval", "pre-training"]})
    frame.to_parquet("in", partition_cols=["task"])
    assert columns_of(llama, "in") == pq.read_table("in").to_pylist()
    frame.assign(task=["test", "train", "test"]).to_parquet("parted", partition_cols=["task"])
    for split in ("train", "test"):
        expected = pq.read_table("parted", filters=[("task", "=", split)]).to_pylist()
        assert columns_of(llama, "parted", "--split", split) == expected


def test_empty_cells_as_pandas_writes_them(llama):
    pd.DataFrame({"prompt": ["a", "", "c", None]}).to_csv("in.csv", index=False)
    failed = [bool(error) for error in errors_of(llama, "in.csv")]
    assert failed == list(pd.read_csv("in.csv")["prompt"].isna())
    pd.DataFrame({"prompt": ["Text", "b", "c"]}).to_csv("in.csv")
    assert columns_of(llama, "in.csv") == pd.read_csv("in.csv", dtype=str).to_dict("records")
    # A spreadsheet saves a blank row in the same way, so it is no error.
    pd.DataFrame({"prompt": ["a", None, "c"], "x": None}).to_csv("in.csv", index=False)
    assert "line 3 has only empty cells" in run(llama, "in.csv")


def test_a_long_integer_reaches_the_prompt_whole(llama):
    row = {"a": 10**29 + 1, "b": [-(10**40) - 1, 1e22]}
    template = "{{ a }} {{ b }} {{ b | tojson }} {{ a is integer }}"
    job = ["tokenize", write_rows([row]), "--model", llama, "--no-chat", "--prompt-template"]
    ours = json.loads(chorus(*job, template).stdout)
    assert ours["prompt_text"] == jinja2.Template(template).render(row) and ours["a"] == row["a"]
    assert "beyond 64 bits" in chorus(*job, "{{ a % 7 }}", code=2).stderr


def test_a_failed_row_is_known_after_pandas_has_saved_it_as_csv(llama):
    run(llama, write_rows([{"prompt": "a"}, {"prompt": ""}]), "first.jsonl", code=3)
    pd.read_json("first.jsonl", lines=True).to_csv("in.csv", index=False)
    flags = ["--output-column", "judged", "--prompt-template", "Judge: {{ response }}"]
    run(llama, "in.csv", "out.jsonl", *flags)
    skipped = [row["judged_meta"]["finish_reason"] == "skipped" for row in read_rows("out.jsonl")]
    assert skipped == [False, True]


def test_int96_timestamps(llama):
    times = [datetime.datetime(9999, 12, 31, 23, 59, 59, 999999), datetime.datetime(1, 1, 1), None]
    for values, unit in [(times, "us"), ([1, 2, 10**18 + 1], "ns")]:
        table = pa.table({"prompt": list("abc"), "at": pa.array(values, pa.timestamp(unit))})
        pq.write_table(
            table, "in.parquet", use_deprecated_int96_timestamps=True, store_schema=False
        )
        run(llama, "in.parquet", "out.parquet")
        assert pq.read_table("out.parquet")["at"].equals(table["at"])


def test_columns_that_two_shards_type_differently(llama):
    def write_shards(*columns):
        for i, column in enumerate(columns):
            pq.write_table(pa.table({"prompt": ["a"], "x": column}), f"in{i}.parquet")

    write_shards(pa.array([1], pa.duration("s")), pa.array([1], pa.duration("ms")))
    stderr = run(llama, "in?.parquet", "out.parquet", code=2)
    assert "x is duration[s] in one file" in stderr and "loaded" not in stderr
    far = datetime.datetime(9999, 12, 31)
    write_shards(pa.array([far], pa.timestamp("us")), pa.array([1], pa.timestamp("ns")))
    run(llama, "in?.parquet", "out.parquet")
    assert pq.read_table("out.parquet")["x"][0].as_py() == far.isoformat()


def test_too_many_columns_are_found_before_the_first_step(llama):
    write_rows({"prompt": "a"} | {f"{i}.{k}": 1 for k in range(1000)} for i in range(66))
    stderr = run(llama, "in.jsonl", "out.parquet", code=2)
    assert "65536 columns" in stderr and "loaded" not in stderr


def test_rows_that_each_have_their_own_keys(llama):
    rows = [{"prompt": "a", f"key{i % 150}": [i, {"x": i}, "s"][i % 3]} for i in range(200)]
    run(llama, write_rows(rows), "out.parquet")
    out = pq.read_table("out.parquet").drop_columns(["response", "response_meta"]).to_pylist()
    assert [{k: v for k, v in row.items() if v is not None} for row in out] == rows


def as_table(separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([ROWS[0], *map(dict.values, ROWS)])
    return text.getvalue()


def test_no_encoding_is_guessed(llama):
    Path("in.csv").write_bytes(as_table(";").encode("cp1250"))
    errors = errors_of(llama, "in.csv", code=1)
    assert errors[0].startswith("in.csv line 2") and all("--encoding" in e for e in errors)
    expected = pd.read_csv("in.csv", sep=";", encoding="cp1250", dtype=str).to_dict("records")
    assert columns_of(llama, "in.csv", "--encoding", "cp1250") == expected == ROWS
    Path("in.txt").write_bytes("日本語\n".encode("shift_jis"))
    assert columns_of(llama, "in.txt", "--encoding", "shift_jis") == [{"prompt": "日本語"}]
    assert "iconv" in run(llama, "in.txt", "out.jsonl", "--encoding", "klingon", code=2)


def test_a_table_that_is_named_like_text(llama):
    Path("in.txt").write_bytes(as_table("\t").encode("utf-16"))
    assert columns_of(llama, "in.txt") == ROWS
    for text, encoding in [("id\tquestion\r\n1\tWhy?\r\n", "utf-16"), (as_table(","), "utf-8")]:
        Path("in.txt").write_bytes(text.encode(encoding))
        assert "--input-format" in run(llama, "in.txt", code=2)
    assert columns_of(llama, "in.txt", "--input-format", "text")[0] == {"prompt": "id,prompt"}


def test_a_quote_that_would_merge_rows(llama):
    Path("in.tsv").write_text('id\tprompt\n1\t"Start\n2\tsecond\n3\tA screen of 27"\n4\t"a\nb"\n')
    merged, fine = errors_of(llama, "in.tsv")
    assert merged.startswith("in.tsv line 2") and "line 4" in merged and fine == ""


def test_a_stray_line_among_json_rows(llama):
    text = '# made today\n{"prompt": "a"}\npt": "cut"}\n"A \\"string\\""\n'
    for name in ("in.jsonl", "in.txt"):
        Path(name).write_text(text)
    assert [e[:15] for e in errors_of(llama, "in.jsonl")] == [
        "in.jsonl line 1",
        "",
        "in.jsonl line 3",
        "",
    ]
    assert read_rows("out.jsonl")[3]["prompt"] == 'A "string"'
    assert columns_of(llama, "in.txt") == columns_of(llama, "in.jsonl", "--input-format", "text")
    assert read_rows("out.jsonl")[0]["prompt"] == "# made today"


def test_archives(llama):
    Path("a.jsonl.xz").write_bytes(lzma.compress(LINES))
    Path("a.jsonl.bz2").write_bytes(bz2.compress(LINES[:9]) + bz2.compress(LINES[9:]))
    pd.DataFrame(ROWS).to_csv("a.csv.zip", index=False)
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__MACOSX/._é.jsonl", "\0\5")
        archive.writestr("README.txt", "Prompts")
        for name, line in zip(["é.jsonl", "more/b.jsonl"], LINES.splitlines(), strict=True):
            archive.writestr(name, line)
    for path in sorted(Path().glob("a.*")):
        assert columns_of(llama, path) == ROWS, path
        path.write_bytes(path.read_bytes()[:-30])
        assert path.name in run(llama, path, code=2)
    with zipfile.ZipFile("b.xlsx", "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
    assert "save it as CSV" in run(llama, "b.xlsx", code=2)


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_compressed_outputs(llama, name):
    run(llama, write_rows(ROWS), name)
    unpackers = {"gz": gzip.decompress, "xz": lzma.decompress, "bz2": bz2.decompress}
    unpackers["zst"] = lambda data: pa.CompressedInputStream(pa.BufferReader(data), "zstd").read()
    for ending, unpack in unpackers.items():
        run(llama, "in.jsonl", f"{name}.{ending}")
        assert unpack(Path(f"{name}.{ending}").read_bytes()) == Path(name).read_bytes()


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("data_files: [a.jsonl, gone.jsonl]", "gone.jsonl"),
        ("field: data", "field"),
        ("sample_by: paragraph", "sample_by"),
        ("column_names: [prompt]", "column_names"),
    ],
)
def test_a_card_that_cannot_be_followed(llama, setting, named):
    Path("in").mkdir()
    write_rows(ROWS, "in/a.jsonl")
    Path("in/README.md").write_text(f"---\nconfigs:\n- config_name: default\n  {setting}\n---\n")
    assert named in run(llama, "in", code=2)


def test_alpacas_rows_are_ambiguous(llama):
    rows = [
        {"instruction": "Add.", "input": "1, 2", "output": "3"},
        {"instruction": "Hi", "input": ""},
    ]
    error = run(llama, write_rows(rows), code=2)
    flags = shlex.split(error[error.index("--prompt-template") : error.index(", or name")])
    lines = chorus(
        "tokenize", "in.jsonl", "--model", llama, "--no-chat", *flags
    ).stdout.splitlines()
    texts = [json.loads(line)["prompt_text"] for line in lines]
    assert (
        texts == [jinja2.Template(flags[1]).render(row) for row in rows] == ["Add.\n\n1, 2", "Hi"]
    )


def cells(path, column):
    with open(path, newline="") as file:
        return [row[column] for row in csv.DictReader(file)]


def test_csv_is_guarded_and_read_back_exactly(llama):
    texts = ["-5", "-1,200.5%", "- cheese", "=1+1", "'=1+1", "'quoted'"]
    stderr = run(
        llama, write_rows({"prompt": text} for text in texts), "one.csv", "--max-new-tokens", 0
    )
    guarded = ["-5", "-1,200.5%", "'- cheese", "'=1+1", "''=1+1", "'quoted'"]
    assert cells("one.csv", "prompt") == guarded and "guarded   3 cells" in stderr
    again = ["--output-column", "second"]
    assert [row["prompt"] for row in columns_of(llama, "one.csv", *again)] == texts
    run(llama, "one.csv", "two.csv", *again)
    assert cells("two.csv", "prompt") == guarded

    pd.DataFrame({"prompt": texts[:4]}).to_csv("theirs.csv", index=False)
    run(llama, "theirs.csv", "one.csv")
    run(llama, "one.csv", "two.csv", *again)
    assert cells("one.csv", "prompt") == cells("two.csv", "prompt") == texts[:4]


@pytest.mark.parametrize("first", ["one.jsonl", "one.parquet", "one.csv"])
def test_one_jobs_output_is_the_next_ones_input(llama, first):
    rows = [{"prompt": prompt, "sampling": {"max_new_tokens": 7}} for prompt in ("a", "")]
    run(llama, write_rows(rows), first, "--ignore-eos", code=3)
    judge = ["--prompt-template", "Is {{ response }} right?", "--output-column", "verdict"]
    for flags, tokens in [([], 2), (["--sampling-column", "sampling"], 7)]:
        run(llama, first, "out.jsonl", *judge, "--ignore-eos", *flags)
        judged, failed = (row["verdict_meta"] for row in read_rows("out.jsonl"))
        assert judged["generated_tokens"] == tokens
        assert failed["finish_reason"] == "skipped" and "response" in failed["error"]
    score = ["score", first, "-", "--model", llama, "--continuation-column", "response"]
    last = json.loads(chorus(*score).stdout.split("\n")[1])
    assert last["score_meta"]["finish_reason"] == "skipped"


def test_a_folder_with_inputs_and_an_earlier_output(llama):
    Path("in").mkdir()
    write_rows(ROWS, "in/a.jsonl")
    run(llama, "in", "in/answers.parquet")
    for source in ("in", "in/*"):
        assert "answers.parquet, which an earlier job wrote" in run(llama, source, code=2)
    write_rows(ROWS, "b.jsonl")
    chorus("tokenize", "b.jsonl", "b-tokens.jsonl", "--model", llama)
    assert "b.jsonl is not an output of chorus tokenize" in run(llama, "b*.jsonl", code=2)


def test_large_columns_come_back_in_place(llama):
    rows = [{"a": "é" * 10**6 + str(i), "prompt": "Hi", "b": [i] * 5000} for i in range(4)]
    rows[1]["prompt"] = ""
    flags = ["--max-new-tokens", 2, "--temperature", 1, "--n", 2]
    small = generate(llama, [{"prompt": row["prompt"]} for row in rows], *flags, code=3)
    job = generate(llama, rows, *flags, code=3, ranks=2)
    assert job.rows == [rows[i // 2] | row for i, row in enumerate(small.rows)]
    piped = chorus("generate", "in.jsonl", "-", "--model", llama, *flags, code=3).stdout
    assert piped.encode() == job.data and piped.startswith(json.dumps(rows[0])[:-1])


def test_datasets_opens_scores_with_failed_rows(llama):
    questions = {"q": {"type": "noul", "instructions": "Yes?"}}
    rows = [{"text": text, "state": text, "questions": questions} for text in ("", "Hi there", "")]
    for name, column in [("score", "score"), ("lookahead", "lookahead"), ("decide", "answers")]:
        for kind, output in [("json", f"{name}.jsonl"), ("parquet", f"{name}.parquet")]:
            chorus(name, write_rows(rows), output, "--model", llama, code=3)
            failed, good, _ = datasets.load_dataset(kind, data_files=output, cache_dir="c")[
                "train"
            ][column]
            assert good and failed == (dict.fromkeys(good) if name == "score" else None)


def test_an_output_name_that_leaves_no_room_for_its_side_files(llama):
    assert "230 bytes" in run(llama, write_rows(ROWS), "x" * 225 + ".jsonl", code=2)
    run(llama, "in.jsonl", "x" * 224 + ".jsonl")
