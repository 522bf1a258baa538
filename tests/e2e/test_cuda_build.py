"""What nvcc made of the kernels, and that the program needs neither a GPU nor the toolkit."""

import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.cli import CHORUS, chorus, generate, token_rows
from support.emulator import emulated
from support.machine import BUILD, ROOT, build_setting, cannot_run, need_cuda_build

CHIPS = ["sm_80", "sm_90"]
KERNELS = BUILD / "libchorus_kernels.so"
VENDOR_KERNELS = BUILD / "libchorus_vendor_kernels.so"
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
MACHINE_CODE = pytest.mark.slow("machine-code")
SAME_WORKER = pytest.mark.xdist_group("sass")  # which then disassembles it only once
NVIDIA_LIBRARY = re.compile(r"lib(cuda|cublas|nccl|nv)")


def output_of(*command, **env):
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | env)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def kernel_library():
    need_cuda_build()
    return KERNELS


def vendor_library():
    need_cuda_build()
    if not build_setting("CHORUS_FLASHINFER_DIR"):
        cannot_run("the vendor kernels are built only with a GPU or CHORUS_CUDA=ON")
    return VENDOR_KERNELS


@functools.cache
def cuobjdump(*flags, library=kernel_library):
    tools = Path(sys.executable).parent  # nvdisasm too
    return output_of(tools / "cuobjdump", *flags, library(), PATH=str(tools))


def by_function(listing, owner="chorus"):
    """The part of a listing of each function with `owner` in its mangled name, by that name."""
    parts = re.split(r"^\s*Function (?:: )?(\w+):?$", listing, flags=re.MULTILINE)
    functions = zip(parts[1::2], parts[2::2], strict=True)
    return {name: text for name, text in functions if owner in name}


def machine_code(chip):
    return by_function(cuobjdump("-sass", "-arch", chip))


def for_any_chip(names):
    return {name for name in names if "WarpGroupProduct" not in name}


def assert_no_spills(usage):
    # Spilled registers and indexed arrays both go to the stack frame.
    figures = (f"{name}: {text.strip().splitlines()[0]}" for name, text in usage.items())
    faulty = [line for line in figures if not re.search("STACK:0 .*LOCAL:0 ", line)]
    assert not faulty, "\n".join(faulty)


def kernels_in_the_sources():
    sources = "".join(path.read_text() for path in (ROOT / "runtime/cuda/kernels").glob("*.cu"))
    names = set(re.findall(r"__global__\s+void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\(", sources))
    assert len(names) == sources.count("__global__") > 0
    return names


@pytest.mark.parametrize("chip", CHIPS)
@MACHINE_CODE
@SAME_WORKER
def test_every_kernel_has_machine_code(chip):
    built = machine_code(chip)
    assert [name for name in kernels_in_the_sources() if not any(name in f for f in built)] == []


@MACHINE_CODE
@SAME_WORKER
def test_every_kernel_has_ptx_for_later_chips():
    ptx = cuobjdump("-ptx")
    assert set(re.findall(r"^\.target (\w+)", ptx, re.MULTILINE)) == {CHIPS[-1]}
    assert set(re.findall(r"\.entry (\w+)", ptx)) == for_any_chip(machine_code(CHIPS[-1]))


@pytest.mark.parametrize("chip", CHIPS)
@MACHINE_CODE
@SAME_WORKER
def test_no_kernel_spills_or_uses_local_memory(chip):
    usage = by_function(cuobjdump("-res-usage", "-arch", chip))
    assert usage.keys() == machine_code(chip).keys()
    assert_no_spills(usage)


def assert_family_has(instructions, chip, family):
    kernels = {name: code for name, code in machine_code(chip).items() if family in name}
    assert kernels
    for name, code in kernels.items():
        for instruction in instructions:
            assert re.search(instruction, code), f"{name} has no {instruction}"


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize(
    "family", ["FlashAttention", "TensorCoreProduct", "GroupedProduct", "QuantizedProduct"]
)
@MACHINE_CODE
@SAME_WORKER
def test_hot_kernels_use_tensor_cores_and_wide_copies(chip, family):
    instructions = (r"\bHMMA\.16816\.F32", r"\bLDSM\.", r"\bLDGSTS\.[\w.]*128\b")
    assert_family_has(instructions, chip, family)


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("family", ["DecodeAttention", "FewTokenProduct", "StreamedCodesProduct"])
@MACHINE_CODE
@SAME_WORKER
def test_kernels_for_few_tokens_use_tensor_cores_and_wide_loads(chip, family):
    instructions = (r"\bHMMA\.16816\.F32", r"\bLDG(STS)?\.[\w.]*\.(128|64)\b")
    assert_family_has(instructions, chip, family)


@MACHINE_CODE
@SAME_WORKER
def test_the_warp_group_product_keeps_hoppers_tensor_cores_busy():
    assert_family_has((r"\b[HQ]GMMA\.64x128", r"\bUTMALDG\."), "sm_90", "WarpGroupProduct")
    for name, code in machine_code("sm_90").items():
        # Where ptxas cannot prove products independent, it waits after each, and only warns.
        assert 2 * code.count(", gsb0") <= len(re.findall(r"\b[HQ]GMMA\.", code)), name


@MACHINE_CODE
@SAME_WORKER
def test_no_kernel_touches_memory_before_it_has_waited_for_earlier_kernels():
    for name, code in machine_code("sm_90").items():
        first = re.search(r"\b(ACQBULK|UTMALDG|LDG|STG|LDGSTS|ATOMG|REDG?|LD|ST)\b", code)
        assert first[1] == "ACQBULK", name  # which is griddepcontrol.wait


@pytest.mark.parametrize(
    ("family", "count", "instruction"),
    [
        ("PrefillWithKVCacheKernel", 10, "HGMMA"),
        ("BatchMLAPageAttentionHopperKernel", 1, "HGMMA"),
        ("GemmUniversal", 3, "[HQ]GMMA"),
        # A decoding row has too few queries to fill a warp group's tile.
        ("BatchPrefillWithPagedKVCacheKernel", 3, "HMMA"),
    ],
)
@MACHINE_CODE
@SAME_WORKER
def test_vendor_kernels_use_hoppers_tensor_cores(family, count, instruction):
    kernels = by_function(cuobjdump("-sass", "-arch", "sm_90a", library=vendor_library), family)
    assert len(kernels) == count
    assert [
        name for name, code in kernels.items() if not re.search(rf" {instruction}\.", code)
    ] == []


@MACHINE_CODE
@SAME_WORKER
def test_no_vendor_kernel_spills():
    usage = by_function(cuobjdump("-res-usage", library=vendor_library), owner="")
    assert usage
    assert_no_spills(usage)


def test_the_program_links_no_nvidia_library():
    libraries = [line.split()[0] for line in output_of("ldd", CHORUS).splitlines()]
    assert "libc.so.6" in libraries
    assert list(filter(NVIDIA_LIBRARY.match, libraries)) == []


@pytest.mark.parametrize("library", [kernel_library, vendor_library])
def test_the_kernels_need_only_the_c_and_cpp_libraries(library):
    needed = re.findall(r"\(NEEDED\).*\[(.+?)\.so", output_of("readelf", "-d", library()))
    assert "libc" in needed
    system = r"ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|asan|ubsan)"
    assert [name for name in needed if not re.fullmatch(system, name)] == []


@pytest.mark.parametrize(
    ("library", "table"),
    [(kernel_library, "ChorusKernelTable"), (vendor_library, "ChorusVendorTable")],
)
def test_the_cuda_runtimes_cannot_call_each_other(library, table):
    for file in (CHORUS, library()):
        symbols = [line.split()[-1] for line in output_of("nm", "-D", file).splitlines()]
        assert [name for name in symbols if re.match(r"_*cuda", name)] == []
    assert table in symbols


def test_the_doctor_loads_the_kernels_without_a_gpu():
    assert f"Kernels: {kernel_library().resolve()}\n" in chorus("doctor").stdout


def test_the_doctor_loads_the_vendor_kernels_without_a_gpu():
    assert f"Vendor kernels: {vendor_library().resolve()}\n" in chorus("doctor").stdout


def test_kernels_that_are_missing_or_of_another_build_are_refused(llama):
    job = [
        "generate",
        "--model",
        llama,
        "--prompt",
        "a",
    ]  # with no --device, it must not take the CPU
    for library, message in [
        (Path("missing.so"), "cannot load the GPU kernels: .*missing.so"),
        (BUILD / "tests/libchorus_emulator.so", "cannot load the GPU kernels: .*ChorusKernel"),
        (kernel_library(), r"built for another chorus \(interface cuda-\w+, not emulated-\w+\)"),
    ]:
        options = emulated({"CHORUS_KERNELS": str(library)})
        assert re.search(message, chorus(*job, code=2, **options).stderr)

    # As if a header had changed since it was built.
    built = KERNELS.read_bytes()
    (interface,) = set(re.findall(rb"cuda-[0-9a-f]{16}", built))
    Path("stale.so").write_bytes(built.replace(interface, b"cuda-" + b"0" * 16))
    report = chorus("doctor", code=1, env={"CHORUS_KERNELS": "stale.so"}).stdout
    assert re.search("Kernels: FAILED: .*stale.so were built for another chorus", report)


def refusal_of_cuda(model):
    done = chorus("generate", "--model", model, "--device", "cuda", code=2, env=NO_GPU)
    assert done.stdout == ""
    (line,) = done.stderr.splitlines()
    return line


def test_asking_for_a_missing_gpu_is_one_line(llama):
    assert re.search(r"--device cuda: .*(driver|GPU|toolkit)", refusal_of_cuda(llama))


def test_without_a_gpu_the_cpu_runs_and_says_why(llama):
    reason = refusal_of_cuda(llama).split("--device cuda: ")[1]
    auto = generate(llama, token_rows([5]), "--device", "auto", env=NO_GPU)
    assert auto.record["layout"]["device"].startswith("cpu")
    assert re.search(rf"device +cpu .*{re.escape(reason)}", auto.stderr)

    cpu = generate(llama, token_rows([5]), "--device", "cpu")
    assert reason not in cpu.stderr
    assert auto.data == cpu.data


@pytest.mark.skipif(BUILD.name == "sanitizers", reason="ccache would have none of the objects")
@pytest.mark.slow("no-cuda")
def test_the_project_builds_without_the_toolkit(llama):
    # Beside the main build and with its flags, so that ccache has nearly every object.
    build, toolchain = ROOT / "build/without-cuda", ROOT / ".conda"
    folders = [toolchain.resolve() / "bin", *os.get_exec_path()]
    env = {
        "PATH": ":".join(str(f) for f in folders if not shutil.which("nvcc", path=f)),
        # CMake also looks in the system's folders, unless it is told where.
        "CUDACXX": "/nonexistent/nvcc",
        "CMAKE_PREFIX_PATH": str(toolchain.resolve()),
        "CXX": build_setting("CMAKE_CXX_COMPILER"),
    }
    werror = f"-DCHORUS_WERROR={build_setting('CHORUS_WERROR')}"
    xgrammar = f"-DCHORUS_XGRAMMAR_DIR={build_setting('CHORUS_XGRAMMAR_DIR')}"
    flags = ["--preset", "release", "--fresh", "-S", ROOT, "-B", build, werror, xgrammar]
    assert "building for the CPU only" in output_of("cmake", *flags, **env)
    jobs = str(len(os.sched_getaffinity(0)))
    output_of("cmake", "--build", build, "-j", jobs, "--target", "chorus", "ops_test", **env)

    command = [build / "chorus", "generate", "--model", llama, "--prompt", "a"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.search("device +cpu .*built without the CUDA toolkit", done.stderr)
