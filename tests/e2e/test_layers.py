"""scripts/lint keeps includes pointing down."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.machine import ROOT


def check(includes):
    for name, targets in includes.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("".join(f'#include "{target}"\n' for target in targets))
    command = [sys.executable, ROOT / "scripts/check_includes.py", "."]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_folder_may_include_lower_layers_and_its_own_subfolders():
    done = check(
        {
            "batch/job.h": ["batch/journal/lock.h", "util/file.h", "absl/status/status.h"],
            "batch/journal/lock.h": ["batch/job.h"],
            "batch/status/export.h": ["batch/journal/lock.h"],
            "util/file.h": [],
        }
    )
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize(
    "includes, message",
    [
        ({"util/a.h": ["batch/b.h"], "batch/b.h": []}, "util/a.h:1 includes batch/b.h, and batch/"),
        ({"text/a.cc": ["../data/b.h"], "data/b.h": []}, "data/ is above text/"),
        ({"runtime/a.cu": ["b.pb.h"], "coordinator/b.proto": []}, "coordinator/ is above"),
        ({"runtime/a.h": ["tests/b.h"], "tests/b.h": []}, "tests/ is above"),
        ({"batch/a.h": ["extra/b.h"], "extra/b.h": []}, "in no layer"),
        (
            {
                "data/in/text/a.h": ["data/out/b.h"],
                "data/out/b.h": ["data/in/c.h"],
                "data/in/c.h": [],
            },
            "include each other",
        ),
        (
            {
                "data/a/a.h": ["data/b/b.h"],
                "data/b/b.h": ["data/c/c.h"],
                "data/c/c.h": ["data/a/a.h"],
            },
            "data/c/c.h:1 includes data/a/a.h",
        ),
    ],
)
def test_other_includes_are_refused(includes, message):
    done = check(includes)
    assert done.returncode == 1
    assert message in done.stdout
