"""An installation and an unpacked package run jobs as the build does."""

import csv
import os
import re
import shutil
import subprocess
from pathlib import Path

import pyarrow.parquet
import pytest
from support.cli import LOCAL_MPI, MPIRUN, NO_GPU, chorus, generate, token_rows
from support.machine import BUILD, FAST_BF16, ROOT, cannot_run

KERNEL_LIBRARIES = {
    "libchorus_kernels.so": "Kernels",
    "libchorus_vendor_kernels.so": "Vendor kernels",
}
# The last needs the program that compiles grammars.
ROWS = [*token_rows([4, 9, 6]), {"prompt": "Year:", "sampling": {"regex": "[0-9]{4}"}}]
FLAGS = ["--temperature", "1", "--return-log-probs"]
# Covers the first argument's folders with empty ones, and runs the rest.
HIDE = 'IFS=:; for folder in $0; do mount -t tmpfs none "$folder" || exit; done; exec "$@"'

pytestmark = [
    pytest.mark.slow("packaging"),
    pytest.mark.xdist_group("packaging"),
    pytest.mark.skipif(BUILD.name == "sanitizers", reason="that build is not for shipping"),
]


def output_of(*words, **options):
    words = [str(word) for word in words]
    done = subprocess.run(words, input="", capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """Unpacked under a path with a space."""
    folder = tmp_path_factory.mktemp("package") / "far away"
    folder.mkdir()
    env = os.environ | {"CHORUS_BUILD_DIR": str(BUILD)}
    archive = output_of(ROOT / "scripts/package", folder / "chorus.tar", env=env).stdout.strip()
    output_of("tar", "--extract", "--file", archive, "--directory", folder)
    os.remove(archive)
    (root,) = folder.iterdir()
    yield root
    shutil.rmtree(root)


def without_checkout(*words):
    """With a bare environment, and neither the sources, the build nor conda's libraries."""
    unshare = ["unshare", "--mount"] + ["--map-root-user"] * (os.geteuid() != 0)
    if subprocess.run([*unshare, "true"]).returncode != 0:
        cannot_run("hiding the checkout needs the right to make namespaces")
    hidden = ":".join(str(path.resolve()) for path in (ROOT / ".conda", BUILD, ROOT))
    env = {"PATH": "/usr/bin:/bin", "HOME": os.getcwd(), FAST_BF16: os.environ[FAST_BF16]}
    env |= NO_GPU
    return output_of(*unshare, "sh", "-c", HIDE, hidden, *words, env=env)


def test_the_package_gives_the_same_bytes_alone_and_under_its_mpirun(package, llama):
    expected = generate(llama, ROWS, *FLAGS)
    Path("link").symlink_to(package / "bin/chorus")
    model = shutil.copytree(llama, "model")  # the original is in the checkout
    job = ["generate", "in.jsonl", "--model", model, *FLAGS, "--output"]
    without_checkout("./link", *job, "alone.jsonl")
    assert Path("alone.jsonl").read_bytes() == expected.data

    mpirun = [package / "bin/mpirun", *MPIRUN[1:], "-n", 2]
    done = without_checkout(*mpirun, "chorus", *job, "two.jsonl", "--tp", 2)
    assert Path("two.jsonl").read_bytes() == expected.data
    assert "--------" not in done.stderr  # which frames Open MPI's warnings

    plan = without_checkout("./link", "plan", "--model", model, "--gpu", "h100").stdout
    assert f"'{package}/share/chorus/slurm/generate-srun.sbatch'" in plan

    without_checkout(package / "bin/chorus", *job, "table.parquet")
    assert pyarrow.parquet.read_table("table.parquet")["response"].to_pylist() == expected.responses


def test_no_library_of_the_package_looks_outside_it(package):
    files = [
        *package.glob("libexec/*"),
        *package.glob("lib/chorus/*"),
        *package.glob("lib/ucx/*.so"),
    ]
    listing = without_checkout("ldd", *files).stdout
    outside = {path for path in re.findall(r"=> (.+?)(?: \(0x|$)", listing, re.MULTILINE)}
    outside = {Path(path).name for path in outside if not path.startswith(str(package))}
    assert "libc.so.6" in outside
    assert {name.split(".")[0] for name in outside} <= {
        f"lib{name}" for name in ["c", "m", "dl", "rt", "util", "pthread", "resolv"]
    }
    report = without_checkout(package / "bin/chorus", "doctor").stdout
    for library, title in KERNEL_LIBRARIES.items():
        assert (f"{title}: {package}/" in report) == (BUILD / library).exists()
    modules = ["libchorus_mpi.so", "libchorus_arrow.so", "chorus-grammar"]
    for name in ["libexec/chorus", *(f"lib/chorus/{module}" for module in modules)]:
        assert str(ROOT / ".conda") not in output_of("ldd", package / name).stdout


def test_the_package_has_the_licences_of_what_it_carries(package):
    folder = package / "share/chorus/licenses"
    with open(folder / "index.tsv") as index:
        listed = {row["package"]: row for row in csv.DictReader(index, delimiter="\t")}
    assert {"openmpi", "libarrow", "libstdcxx", "libcurl", "cli11", "ca-certificates"} <= set(
        listed
    )
    assert "cmake" not in listed
    assert "Apache License" in (folder / "xgrammar/LICENSE").read_text()
    assert "Redistribution and use" in (folder / "picojson/LICENSE").read_text()
    assert "GENERAL PUBLIC LICENSE" in (folder / "libstdcxx/COPYING3").read_text()
    for name, row in listed.items():
        assert row["licence"] and (not row["build"] or any((folder / name).iterdir())), name


def test_an_installation_finds_its_modules_after_a_move(llama):
    output_of("cmake", "--install", BUILD, "--prefix", Path("first").resolve())
    prefix = Path("first").rename("second place").resolve()
    program = prefix / "bin/chorus"
    assert f"{prefix}/" in chorus("doctor", "--device", "cpu", program=program).stdout
    report = chorus("doctor", program=program, env=NO_GPU).stdout
    for library, title in KERNEL_LIBRARIES.items():
        assert (f"{title}: {prefix}/" in report) == (BUILD / library).exists()
    job = generate(llama, ROWS, *FLAGS, "--tp", 2, ranks=2, program=program, env=NO_GPU | LOCAL_MPI)
    assert job.data == generate(llama, ROWS, *FLAGS).data

    share = prefix / "share"
    assert (share / "zsh/site-functions/_chorus").read_text() == chorus("completion", "zsh").stdout
    for name in ["LICENSE", "docs/install.md", "configs/laptop.yaml", "slurm/generate-srun.sbatch"]:
        assert (share / "chorus" / name).read_bytes() == (ROOT / name).read_bytes()
    plan = chorus("plan", "--model", llama, "--gpu", "h100", program=program).stdout
    assert f"'{share}/chorus/slurm/generate-srun.sbatch'" in plan
    find = ["bash", "-c", 'source "$0" && echo "$CHORUS"', share / "chorus/slurm/job.sh"]
    found = output_of(*find, env={"PATH": "/usr/bin:/bin", "SLURM_JOB_ID": "1"})
    assert found.stdout == f"{program}\n"


def build_example(prefix, compiler):
    """From the installed copy of its source, with nothing but the prefix to go by."""
    cmake = [shutil.which("cmake"), "-G", "Ninja", f"-DCMAKE_MAKE_PROGRAM={shutil.which('ninja')}"]
    cmake += [f"-DCMAKE_CXX_COMPILER={compiler}", f"-DCMAKE_PREFIX_PATH={prefix}"]
    source = shutil.copytree(prefix / "share/chorus/examples", "example")
    output_of(*cmake, "-S", source, "-B", "example/build", env={"PATH": "/usr/bin:/bin"})
    output_of("cmake", "--build", "example/build")
    return Path("example/build/generate").resolve()


def example_output(model):
    """What the command answers to the example's questions."""
    source = (ROOT / "examples/generate.cc").read_text()
    questions = re.findall(r'"([^"]+)"', re.search(r"question : \{(.*?)\}", source)[1])
    rows = [{"messages": [{"role": "user", "content": text}]} for text in questions]
    job = generate(model, rows, "--temperature", "0.7", "--max-new-tokens", "40")
    lines = [f"[{row['response_meta']['finish_reason']}] {row['response']}\n" for row in job.rows]
    return "".join(lines).encode()


def test_the_example_builds_against_an_installation(llama):
    output_of("cmake", "--install", BUILD, "--prefix", Path("first").resolve())
    prefix = Path("first").rename("second place").resolve()
    example = build_example(prefix, shutil.which("g++"))
    for launcher, tp in [([], "1"), ([*MPIRUN, "-n", "4"], "2")]:
        env = os.environ | NO_GPU
        assert subprocess.check_output([*launcher, example, llama, tp], env=env) == example_output(
            llama
        )
    symbols = output_of("nm", "-DC", "--defined-only", prefix / "lib/libchorus.so").stdout
    assert all("chorus::LLM" in line for line in symbols.splitlines())


def test_the_example_builds_against_the_package(package, llama):
    example = build_example(package, shutil.which("g++"))
    model = shutil.copytree(llama, "model")
    mpirun = [package / "bin/mpirun", *MPIRUN[1:], "-n", 2]
    for launcher in [[], mpirun]:
        without_checkout("sh", "-c", '"$@" > out.txt', "sh", *launcher, example, model)
        assert Path("out.txt").read_bytes() == example_output(llama)
