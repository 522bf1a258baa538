"""Packs the built programs and their libraries so that they run on another machine.

A bundle is a folder with one archive, which keeps modes and links on any route. Unpacked, it has
bin/, lib/, Open MPI's share/, the objects of the kernels' library in kernels/, and contents.json.
"""

import json
import re
import shutil
import subprocess
import tarfile
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from gpu_check import ROOT, kernel_sources

ARCHIVE = "programs.tar.xz"
LARGEST_BYTES = 64 << 20  # together with the checkout, as both travel to the GPU machine
TOOLCHAIN = (ROOT / ".conda").resolve()
MPI_MODULE = "libchorus_mpi.so"
# mpirun starts prterun, which starts prted. All three read their messages from share/.
MPI_PROGRAMS = ["mpirun", "prterun", "prted"]
MPI_FOLDERS = ["share/openmpi", "share/pmix", "share/prte"]
EMULATOR = "libchorus_emulator.so"
STAND_INS = ["libchorus_cublaslt_stand_in.so", "libchorus_nccl_stand_in.so"]


@dataclass(frozen=True)
class Recipe:
    """How the kernels' library was built."""

    library: str  # the file's name
    flags: list[str]
    cuda_version: str
    interface: str


@dataclass(frozen=True)
class Contents:
    commit: str
    emulated: bool
    kernels: Recipe


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def own_libraries(binary: Path, build: Path) -> dict[str, Path]:
    """By soname, all that `binary` loads except the system's, which is the C library."""
    listing = output_of("ldd", binary)
    if "not found" in listing:
        raise SystemExit(f"{binary} lacks a library:\n{listing}")
    found = re.findall(r"^\s*(\S+) => (.+) \(0x", listing, re.MULTILINE)
    paths = {name: Path(path).resolve() for name, path in found}
    return {name: p for name, p in paths.items() if {TOOLCHAIN, build} & set(p.parents)}


def copy_stripped(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    strip = next(TOOLCHAIN.glob("bin/*-linux-gnu-strip"))
    output_of(strip, "--strip-unneeded", "-o", target, source)


def point_at_own_libraries(binary: Path) -> None:
    """A run path, unlike LD_LIBRARY_PATH, does not reach the machine's own programs."""
    with tempfile.NamedTemporaryFile("w", suffix=".cmake") as script:
        script.write(f'file(RPATH_SET FILE [[{binary}]] NEW_RPATH "$ORIGIN/../lib")\n')
        script.flush()
        output_of(TOOLCHAIN / "bin/cmake", "-P", script.name)


def describe_checkout() -> str:
    command = ["git", "-C", str(ROOT), "describe", "--always", "--dirty"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or "unknown"


def checkout_bytes() -> int:
    """Of the files that git tracks or would track."""
    kinds = ["--cached", "--others", "--exclude-standard"]
    names = output_of("git", "-C", ROOT, "ls-files", "-z", *kinds).split("\0")
    return sum((ROOT / name).stat().st_size for name in set(names) if (ROOT / name).is_file())


def copy_kernel_objects(built: list[str], flags: list[str], folder: Path) -> None:
    """Under the names by which a rebuild knows that it need not compile them."""
    folder.mkdir(parents=True)
    objects = {Path(path).stem: Path(path) for path in built}
    for source, name in kernel_sources.object_names(flags).items():
        edited = max(file.stat().st_mtime for file in kernel_sources.included_files(source, flags))
        if source.name not in objects:
            raise SystemExit(f"{source} is not in the build; list it in cmake/kernel_library.cmake")
        if objects[source.name].stat().st_mtime < edited:
            raise SystemExit(f"{source} or one of its headers is newer than the build")
        shutil.copy(objects[source.name], folder / name)


def lay_out(build: Path, emulated: bool, tree: Path) -> None:
    description = build / f"generated/kernels-{'emulated' if emulated else 'cuda'}.json"
    if not description.exists():
        raise SystemExit(f"{build} has no CUDA back end; is the CUDA toolkit installed?")
    kernels = json.loads(description.read_text())
    library = Path(kernels["library"])
    vendor_library = library.with_name(library.name.replace("_kernels", "_vendor_kernels"))
    ours = {
        "bin/chorus": build / ("tests/chorus-emulated" if emulated else "chorus"),
        "bin/ops_test": build / "tests" / ("ops_emulated_test" if emulated else "ops_test"),
        "bin/chorus-grammar": build / "chorus-grammar",
        f"bin/{MPI_MODULE}": build / MPI_MODULE,
        f"bin/{library.name}": library,
        f"bin/{vendor_library.name}": vendor_library,
    }
    if emulated:
        ours |= {f"lib/{name}": build / "tests" / name for name in [EMULATOR, *STAND_INS]}
    files = ours | {f"bin/{name}": TOOLCHAIN / "bin" / name for name in MPI_PROGRAMS}
    for source in list(files.values()):
        if not source.exists():
            raise SystemExit(f"{source} has not been built")
        files |= {f"lib/{name}": path for name, path in own_libraries(source, build).items()}
    for name, source in files.items():
        copy_stripped(source, tree / name)
    for name in ours:
        point_at_own_libraries(tree / name)
    for folder in MPI_FOLDERS:
        shutil.copytree(TOOLCHAIN / folder, tree / folder)
    copy_kernel_objects(kernels["objects"], kernels["flags"], tree / "kernels")
    recipe = Recipe(library.name, kernels["flags"], kernels["cuda_version"], kernels["interface"])
    contents = Contents(describe_checkout(), emulated, recipe)
    (tree / "contents.json").write_text(json.dumps(asdict(contents)))


def pack(build: Path, emulated: bool, bundle: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        tree, archive = Path(scratch, "tree"), Path(scratch, ARCHIVE)
        lay_out(build.resolve(), emulated, tree)
        with tarfile.open(archive, "w:xz", preset=1) as file:
            file.add(tree, ".")
        size, checkout = archive.stat().st_size, checkout_bytes()
        sizes = f"{size / 2**20:.1f} MiB, and {(size + checkout) / 2**20:.1f} MiB with the checkout"
        if size + checkout >= LARGEST_BYTES and not emulated:
            raise SystemExit(f"the bundle has {sizes}; both must fit in {LARGEST_BYTES >> 20} MiB")
        bundle.mkdir(parents=True, exist_ok=True)
        shutil.move(archive, bundle / ARCHIVE)
    print(f"{bundle}: {sizes}", flush=True)


def unpack(bundle: Path, tree: Path) -> Contents:
    if not (bundle / ARCHIVE).exists():
        raise SystemExit(f"{bundle} holds no bundle; make one with scripts/gpu-check --bundle")
    with tarfile.open(bundle / ARCHIVE) as file:
        file.extractall(tree, filter="data")
    if not (tree / "contents.json").exists():
        raise SystemExit(f"{bundle} is not of this checkout; run scripts/gpu-check --bundle again")
    fields = json.loads((tree / "contents.json").read_text())
    return Contents(**fields | {"kernels": Recipe(**fields["kernels"])})
