"""Builds and runs the quick suite, which every change must pass.

Given files, it builds only what those need, and runs all their tests, slow ones too. A file is a
C++ test's source, or anything that pytest takes, such as FILE::TEST. Other flags go to pytest.
"""

import argparse
import fnmatch
import os
import re
import subprocess
import sys
import time
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
QUICK = "quick"
CPP = (".cc", ".cu")
SLOW_GROUPS: dict[str, list[str]] = tomllib.loads((ROOT / "tests/slow_groups.toml").read_text())
CORES = len(os.sched_getaffinity(0))


def parse_args() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        prog="scripts/test",
        usage="%(prog)s [--preset NAME] [--all | --since COMMIT | --only GROUP... | FILE...]",
        description=__doc__,
        allow_abbrev=False,
    )
    presets = ["release", "dev", "sanitizers"]
    parser.add_argument("--preset", choices=presets, default="release", help="default: release")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--all", action="store_true", help="add every slow group")
    add("--since", metavar="COMMIT", help="add the slow groups that cover a change since then")
    add("--only", nargs="+", choices=SLOW_GROUPS, metavar="GROUP", help=", ".join(SLOW_GROUPS))
    return parser.parse_known_args()


def git(*arguments: str) -> list[str]:
    done = subprocess.run(["git", *arguments], cwd=ROOT, stdout=subprocess.PIPE, text=True)
    if done.returncode != 0:
        raise SystemExit(done.returncode)
    return done.stdout.split("\0")[:-1]


def groups_that_cover(changed: list[str]) -> list[str]:
    """A group also covers the files that hold its tests."""
    paths = [ROOT / name for name in changed if fnmatch.fnmatch(name, "tests/e2e/*.py")]
    tests = "".join(path.read_text() for path in paths if path.exists())
    marked = re.findall(r'(?:slow\(|others=)"([\w-]+)"', tests)
    if "support.matrix" in tests:
        marked.append("matrix")
    return [
        group
        for group, patterns in SLOW_GROUPS.items()
        if group in marked or any(fnmatch.filter(changed, p) for p in patterns)
    ]


def chosen_groups(args: argparse.Namespace) -> list[str]:
    if args.since:
        changed = git("diff", "--name-only", "--no-renames", "-z", args.since, "--")
        changed += git("ls-files", "--others", "--exclude-standard", "-z")
        return [QUICK, *groups_that_cover(changed)]
    return args.only or [QUICK, *(SLOW_GROUPS if args.all else [])]


class Runner:
    """Goes on after a test fails, so that one run shows everything."""

    def __init__(self, preset: str) -> None:
        self.preset = preset
        self.folder = ROOT / "build" / preset
        self.failed = False

    def build(self, *targets: str) -> None:
        if code := subprocess.run([ROOT / "scripts/build", self.preset, *targets]).returncode:
            raise SystemExit(code)

    def run(self, *command: str, env: dict[str, str] | None = None) -> int:
        return subprocess.run(command, cwd=ROOT, env=os.environ | (env or {})).returncode

    def ctest(self, *flags: str, env: dict[str, str] | None = None) -> None:
        command = ["ctest", "--preset", self.preset, "--parallel", str(CORES), *flags]
        self.failed |= self.run(*command, env=env) != 0

    def pytest(self, *arguments: str, build_on_demand: bool = False) -> None:
        env = {"CHORUS_BUILD_DIR": str(self.folder)}
        if "--numprocesses" in arguments:
            env["OMP_NUM_THREADS"] = "1"  # PyTorch's threads would spin on the other workers' cores
        if build_on_demand:
            env["CHORUS_BUILD_PRESET"] = self.preset
        self.failed |= self.run(sys.executable, "-m", "pytest", *arguments, env=env) != 0

    def run_cpp_file(self, source: Path) -> None:
        """Builds the programs that hold its tests, and runs only those tests."""
        self.build("build.ninja")
        lines = (self.folder / "tests/programs_by_source.tsv").read_text().splitlines()
        programs = [line.split("\t")[1] for line in lines if line.startswith(f"{source}\t")]
        tests = re.findall(r"^TEST(?:_[FP])?\(\s*(\w+),\s*(\w+)", source.read_text(), re.MULTILINE)
        if not programs or not tests:
            raise SystemExit(f"scripts/test: the {self.preset} preset has no test from {source}")
        self.build(*programs)
        # The second form is that of a test with parameters.
        names = ":".join(f"{suite}.{test}:*{suite}.{test}/*" for suite, test in tests)
        labels = f"^({'|'.join(programs)})$"
        self.ctest("--no-tests=error", "--label-regex", labels, env={"GTEST_FILTER": names})

    def run_files(self, files: list[str], pytest_flags: list[str]) -> None:
        cpp = [name for name in files if name.endswith(CPP)]
        for name in cpp:
            self.run_cpp_file(Path(name).resolve())
        # pytest runs in the checkout's root.
        if python := [os.path.abspath(name) for name in files if name not in cpp]:
            self.build("chorus")
            self.pytest(*python, *pytest_flags, build_on_demand=True)

    def run_groups(self, groups: list[str], pytest_flags: list[str]) -> None:
        print(f"scripts/test: running {', '.join(groups)}", flush=True)
        if groups != ["sanitizers"]:
            self.build("all")
            # A C++ test is quick unless it has a slow group's label.
            if QUICK in groups:
                others = "|".join(group for group in SLOW_GROUPS if group not in groups)
                self.ctest("--no-tests=error", "--label-exclude", f"^slow:({others})$")
            else:
                self.ctest("--no-tests=ignore", "--label-regex", f"^slow:({'|'.join(groups)})$")
            # Many tests spend part of their time waiting for ranks to start or end.
            workers = ["--numprocesses", str(min(CORES + 1, 8)), "--dist", "loadgroup"]
            self.pytest(*workers, "--groups", ",".join(groups), *pytest_flags)
        if "sanitizers" in groups:
            self.failed |= not kernels_pass_the_sanitizers()


def kernels_pass_the_sanitizers() -> bool:
    """Runs them again, with ASan and UBSan watching the emulator."""
    runner = Runner("sanitizers")
    self_tests = ["tests/emulator/self_test/all", "tests/emulator/libraries/self_test/all"]
    runner.build(*self_tests, "ops_emulated_test")
    # The slow op tests only add fp16, which has the same code as bf16.
    tests = ["--tests-regex", "emulator|emulated|stand_in", "--label-exclude", "^slow:"]
    runner.ctest("--no-tests=error", *tests)
    return not runner.failed


def split_arguments(words: list[str]) -> tuple[list[str], list[str]]:
    """The files, where a folder of C++ tests stands for its sources, and the flags for pytest."""
    files: list[str] = []
    flags: list[str] = []
    for before, word in zip(["", *words], words, strict=False):
        path = Path(word.partition("::")[0])
        in_tests = path.resolve().is_relative_to(ROOT / "tests")
        # After a flag, a word may be that flag's value.
        looks_like_path = path.suffix in (".py", *CPP) or (in_tests and path.is_dir())
        is_path = looks_like_path or not before.startswith("-")
        if not is_path or word.startswith("-") or before in ("-k", "-m", "--deselect", "--ignore"):
            flags.append(word)
        elif not (in_tests and path.exists()):
            raise SystemExit(f"scripts/test: there is no {path} among the tests")
        else:
            files += [str(source) for source in sorted(path.rglob("*_test.c[cu]"))]
            files += [word] if path.is_file() or any(path.rglob("test_*.py")) else []
    return files, flags


def main() -> None:
    args, rest = parse_args()
    files, pytest_flags = split_arguments(rest)
    if rest and not files and not pytest_flags:
        raise SystemExit(f"scripts/test: {rest[0]} has no tests")
    if pytest_flags and files and all(name.endswith(CPP) for name in files):
        raise SystemExit(f"scripts/test: {pytest_flags[0]} is for pytest, and these are C++ tests")
    if files and (args.all or args.since or args.only):
        raise SystemExit("scripts/test: give either files or --all, --since or --only")

    start = time.monotonic()
    runner = Runner(args.preset)
    if files:
        runner.run_files(files, pytest_flags)
    else:
        runner.run_groups(chosen_groups(args), pytest_flags)
    verdict = "FAILED" if runner.failed else "passed"
    print(f"scripts/test: {verdict} in {time.monotonic() - start:.0f} s")
    sys.exit(runner.failed)


if __name__ == "__main__":
    main()
