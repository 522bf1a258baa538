"""The results file: every figure with its origin. The files of several runs merge into one."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Record = dict[str, Any]

NAME = "results.json"
ORIGIN = ["kind", "gpu", "emulated", "commit", "kernels", "kernel_flags", "time"]
# What each kind of record is about. With the same kind of GPU and --kernel-flags, a later one
# replaces an earlier one.
SUBJECTS = {
    "checks": ["step"],
    "op": ["model", "step", "op", "shape"],
    "job": ["model", "workload"],
}


def subject_of(record: Record) -> str:
    keys = ["kind", "gpu", "emulated", "kernel_flags", *SUBJECTS[record["kind"]]]
    return json.dumps([record[key] for key in keys])


def merge(records: Iterable[Record]) -> list[Record]:
    latest: dict[str, Record] = {}
    for record in records:
        subject = subject_of(record)
        if subject not in latest or record["time"] >= latest[subject]["time"]:
            latest[subject] = record
    return list(latest.values())


def load(path: Path) -> list[Record]:
    try:
        records = json.loads(path.read_text())
        if missing := {key for record in records for key in ORIGIN if key not in record}:
            raise KeyError(min(missing))
        return merge(records)
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise SystemExit(f"{path} holds no results of gpu-check ({error!r})") from None


def add(records: list[Record], path: Path) -> None:
    """Merges them into the file, which has one on each line and is never half written."""
    merged = merge([*(load(path) if path.exists() else []), *records])
    draft = path.with_name(f"{path.name}.partial")
    draft.write_text("[\n" + ",\n".join(map(json.dumps, merged)) + "\n]\n")
    draft.replace(path)
