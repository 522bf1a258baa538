"""The steps that run the op tests on the GPU: plainly, at real sizes, and under a sanitizer."""

import re
import shutil
from pathlib import Path

from gpu_check.process import Run
from gpu_check.report import Outcome, Status
from gpu_check.session import Session, toolkit_folders

ERRORS_EXIT_CODE = 99
REAL_SIZES = "*RealSize*"
NEEDS_HOPPER = "are for sm_90 alone"  # why the tests of the vendor kernels skip on other GPUs
# cuBLASLt's barriers are NVIDIA's concern, and the pointers that we give it are ours.
OUR_KERNELS = ["--kernel-name", "kns=chorus"]
TOOLS = {
    "racecheck": OUR_KERNELS,  # the slowest, so it starts first
    # chorus checks each call's result itself, and libraries make calls that they expect to fail.
    "memcheck": ["--report-api-errors", "no"],
    "synccheck": OUR_KERNELS,
    "initcheck": [],
}
# These two fail on NVIDIA's GEMMs for Hopper: racecheck ends with an internal error, and initcheck
# takes their outputs for unwritten. So they run without cuBLASLt, CUTLASS and FlashInfer.
TOOLS_FOR_OUR_KERNELS = {"racecheck", "initcheck"}
LIBRARY_SUITES = re.compile(r"Vendor|Fp8Products")
LIBRARY_TESTS = "*CublasLt*"
# fp16 shares its code with bf16. The tests left out are larger than the others, and no different.
SANITIZED_TESTS = (
    "{suite}.*/bf16:{suite}.*/fp32-*RealVocabulary*:*LargerThanAnUploadBuffer*:" + REAL_SIZES
)


def ops_test(session: Session, pattern: str) -> list[object]:
    return [session.programs / "bin/ops_test", f"--gtest_filter={pattern}"]


def list_tests(session: Session, pattern: str) -> dict[str, list[str]]:
    """By suite, and without their dtypes."""
    run = session.run("list", [*ops_test(session, pattern), "--gtest_list_tests"], 10)
    suites = re.findall(r"^(Cuda/\w+)\.\n((?:  .*\n)+)", run.output, re.MULTILINE)
    if not suites:
        session.add(Outcome("ops_test", Status.FAILED, f"lists no test; {run.ending}", run.log))
    return {
        suite: list(dict.fromkeys(re.findall(r"^  (\w+)/", tests, re.MULTILINE)))
        for suite, tests in suites
    }


def list_suites(session: Session) -> list[str]:
    """Each gets a process, because a fault in one kernel spoils CUDA for the rest of a process."""
    return list(list_tests(session, f"Cuda/*-{REAL_SIZES}"))


def judge_tests(check: str, run: Run) -> Outcome:
    """GoogleTest exits with 0 when it finds no GPU and skips everything."""

    def named(mark: str) -> list[str]:
        names = re.findall(rf"^\[ *{mark} *\] Cuda/\w+\.([\w/]+)", run.output, re.MULTILINE)
        return list(dict.fromkeys(names))

    passed, failed, skipped = named("OK"), named("FAILED"), named("SKIPPED")
    unfinished = [name for name in named("RUN") if name not in passed + failed + skipped]
    details = [f"{len(passed)} tests passed"]
    details += re.findall(r"^=+ (\w+ SUMMARY: .*)", run.output, re.MULTILINE)[:1]
    if run.code != 0:
        details.append(run.ending)
    for label, names in {"last started": unfinished, "failed": failed, "skipped": skipped}.items():
        if names:
            details.append(f"{label}: {', '.join(names)}")
    status = run.status
    if failed:
        status = Status.FAILED
    elif run.code == 0 and not passed:
        status = Status.SKIPPED if NEEDS_HOPPER in run.output else Status.FAILED
    return Outcome(check, status, "; ".join(details), run.log)


def test_ops(session: Session) -> None:
    def test(suite: str) -> None:
        # The emulator has run them all in the test suite; here it only tries the harness.
        pattern = f"{suite}.*/bf16" if session.emulated else f"{suite}.*"
        command = ops_test(session, f"{pattern}-{REAL_SIZES}")
        session.add(judge_tests(suite, session.run(suite, command, 120)))

    session.each(test, list_suites(session))


def test_real_sizes(session: Session) -> None:
    # Asked for by name, as a GPU with little memory would otherwise pass at the small sizes.
    env = {} if session.emulated else {"CHORUS_TEST_REAL_SIZES": "1"}

    def test(name: str) -> None:
        run = session.run(name, ops_test(session, f"{name}/*"), 120, env=env)
        session.add(judge_tests(name, run))

    suites = list_tests(session, f"Cuda/{REAL_SIZES}")
    names = [f"{suite}.{name}" for suite, tests in suites.items() for name in tests]
    session.each(test, names, most=3)  # each takes up to 7 GB of the GPU
    if session.emulated:
        session.skip("the real sizes", "needs a GPU; these were the same tests at small sizes")


def find_sanitizer() -> str | None:
    folders = (f / name for f in toolkit_folders() for name in ("bin", "compute-sanitizer"))
    elsewhere = ":".join(map(str, folders))
    return shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=elsewhere)


def sanitize_suite(session: Session, sanitizer: Path, tool: str, suite: str) -> None:
    command: list[object] = [sanitizer, "--tool", tool, *TOOLS[tool], "--print-limit", 20]
    command += ["--error-exitcode", ERRORS_EXIT_CODE, "--max-connections", 64]
    pattern, env = SANITIZED_TESTS.format(suite=suite), {}
    if tool in TOOLS_FOR_OUR_KERNELS:
        pattern, env = f"{pattern}:{LIBRARY_TESTS}", {"CHORUS_TEST_NO_CUBLASLT": "1"}
    check = f"{tool} {suite}"
    run = session.run(check, [*command, *ops_test(session, pattern)], 240, env=env)
    if "Device not supported" in run.output:
        session.skip(check, "compute-sanitizer does not support this device")
    else:
        session.add(judge_tests(check, run))


def sanitize(session: Session) -> None:
    sanitizer = find_sanitizer()
    if session.emulated or sanitizer is None:
        for tool in TOOLS:
            session.skip(tool, "needs a GPU" if session.emulated else "no compute-sanitizer")
        return
    suites = list_suites(session)
    pairs = [
        (tool, suite)
        for tool in TOOLS
        for suite in suites
        if not (tool in TOOLS_FOR_OUR_KERNELS and LIBRARY_SUITES.search(suite))
    ]
    session.each(lambda pair: sanitize_suite(session, Path(sanitizer), *pair), pairs)
