"""Writes the compilation database for scripts/lint, and prints the files that it can check.

    tidy_database.py BUILD_FOLDER OUTPUT_FOLDER FILES...

CMake's own has nvcc commands, which clang cannot read, and has many files twice, as the emulator
compiles them again. This one has one command for each file. A source that is compiled together with
its neighbours is checked so too.
"""

import json
import re
import shlex
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Headers that have a twin here never reach g++.
SHADOW = ROOT / "tests/emulator/shadow"
# These only include the headers of FlashInfer and CUTLASS.
LIBRARY_INCLUDES = Path("runtime/cuda/vendor/libraries")

Entry = dict[str, str]


def is_nvcc(entry: Entry) -> bool:
    return " -x cu " in entry["command"]


def in_cuda_mode(file: Path, nvcc: Entry, toolkit: str, folder: Path) -> Entry:
    # clang includes this header of cuRAND's in every file, and we need no cuRAND.
    (folder / "curand_mtgp32_kernel.h").touch()
    words = ["clang++", "-x", "cuda", "--cuda-device-only", "--cuda-gpu-arch=sm_80", "-nocudalib"]
    words += [f"--cuda-path={toolkit}", "-idirafter", str(folder), "-std=c++20", "-Wall", "-Wextra"]
    words += ["-Wno-pragma-once-outside-header", "-Wno-missing-field-initializers"]
    nvcc_words = shlex.split(nvcc["command"])
    for previous, word in zip(nvcc_words, nvcc_words[1:], strict=False):
        if word.startswith(("-I", "-D", "-isystem")) or previous == "-isystem":
            words.append(word)
    return nvcc | {"file": str(file), "command": shlex.join([*words, str(file)])}


def toolkit_of(build: Path) -> str:
    facts = next(build.glob("CMakeFiles/*/CMakeCUDACompiler.cmake")).read_text()
    return re.findall(r'CMAKE_CUDA_COMPILER_TOOLKIT_ROOT "(.*)"', facts)[0]


def unity_files(chosen: dict[Path, Entry]) -> dict[Path, Path]:
    """The generated file that includes each source, where there is one."""
    return {
        ROOT / source: unity
        for unity in chosen
        if unity.parent.name == "Unity"
        for source in re.findall(r'#include "(.*)"', unity.read_text())
    }


def main() -> None:
    build, folder, *files = (Path(word).resolve() for word in sys.argv[1:])
    folder.mkdir(exist_ok=True)
    entries: list[Entry] = json.loads((build / "compile_commands.json").read_text())
    nvcc = next(filter(is_nvcc, entries), None)
    chosen = {Path(e["file"]).resolve(): e for e in reversed(entries) if not is_nvcc(e)}

    unity = unity_files(chosen)
    print(*sorted({f"{unity[file]}\n" for file in files if file in unity}), sep="", end="")

    left_out = 0
    for file in sorted(set(files) - set(unity)):
        name = file.relative_to(ROOT)
        if file.suffix in (".h", ".cuh") and not (SHADOW / name).exists():
            continue
        if name.parent == LIBRARY_INCLUDES:
            continue
        # clang-tidy guesses the command of any other file from its neighbours'.
        if file not in chosen and nvcc is None and name.parts[0] != "bench":
            left_out += 1
            continue
        if file not in chosen and nvcc is not None and file.suffix != ".cc":
            chosen[file] = in_cuda_mode(file, nvcc, toolkit_of(build), folder)
        print(name)
    if left_out:
        print(f"chorus: clang-tidy skips {left_out} files that need CUDA", file=sys.stderr)
    (folder / "compile_commands.json").write_text(json.dumps(list(chosen.values()), indent=1))


if __name__ == "__main__":
    main()
