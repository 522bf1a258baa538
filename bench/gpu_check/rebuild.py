"""The step that builds the kernels' library again if the checkout's differ from the bundle's.

It needs only the compiler. The bundle has each source's object, so only edited ones are compiled.
"""

import os
import re
import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpu_check import ROOT, kernel_sources
from gpu_check.report import Outcome, Status
from gpu_check.session import CORES, Session, toolkit_folders

FOLDER = ROOT / "build/gpu-kernels"


class Rebuild:
    def __init__(self, session: Session) -> None:
        self.session, self.recipe = session, session.bundle.kernels
        self.flags = self.recipe.flags + shlex.split(session.choices.kernel_flags)
        self.objects = kernel_sources.object_names(self.flags)
        self.bundled = session.programs / "kernels"

    def is_needed(self) -> bool:
        return set(self.objects.values()) != set(os.listdir(self.bundled))

    def fail(self, why: str) -> None:
        self.session.add(Outcome("the kernels build", Status.FAILED, why))

    def find_compiler(self) -> list[object] | None:
        toolkit = next((f for f in toolkit_folders() if (f / "bin/nvcc").exists()), None)
        if toolkit is None:
            return None
        if self.session.emulated:
            return [os.environ.get("CXX", "c++"), "-isystem", toolkit / "include"]
        return [toolkit / "bin/nvcc"]

    def chip_flags(self, for_hopper: bool = False) -> list[str]:
        chip = "90a" if for_hopper else self.session.capability
        return [] if self.session.emulated else [f"-gencode=arch=compute_{chip},code=sm_{chip}"]

    def compile(self, compiler: list[object], source: Path, target: Path) -> bool:
        kind = "emulated" if self.session.emulated else "cuda"
        interface = f'-DCHORUS_KERNEL_INTERFACE="{kind}-{self.recipe.interface}"'
        draft = target.with_suffix(".part")  # so that one which is cut off is not used later
        chip = self.chip_flags(for_hopper=source.parent.name == "hopper")
        command = [*compiler, *chip, *self.flags, interface, "-c", source, "-o", draft]
        run = self.session.run(source.name, command, self.session.seconds_left, cwd=ROOT)
        if run.code != 0:
            self.session.add(run.outcome(f"{source.name} compiles"))
            return False
        draft.replace(target)
        return True

    def build(self) -> Path | None:
        """The new library, or None after a failure."""
        session, start = self.session, time.monotonic()
        if kernel_sources.interface_digest() != self.recipe.interface:
            self.fail("a header that the program shares has changed; make a new bundle")
            return None
        if (compiler := self.find_compiler()) is None:
            self.fail("there is no nvcc on PATH, in CUDA_HOME or in /usr/local/cuda")
            return None
        version = session.run("version", [compiler[0], "--version"], 20).output
        setting = [*compiler, *self.chip_flags(), version]
        cache = FOLDER / kernel_sources.digest(str(part).encode() for part in setting)
        cache.mkdir(parents=True, exist_ok=True)
        # An object registers its kernels through calls that are private to its toolkit's runtime.
        same_toolkit = session.emulated or f"V{self.recipe.cuda_version}" in version
        paths = {source: cache / name for source, name in self.objects.items()}
        for source, name in self.objects.items():
            if same_toolkit and (self.bundled / name).exists():
                paths[source] = self.bundled / name
        missing = [source for source, path in paths.items() if not path.exists()]
        missing.sort(key=lambda source: -source.stat().st_size)  # the slowest should start first
        with ThreadPoolExecutor(CORES) as pool:
            if not all(list(pool.map(lambda s: self.compile(compiler, s, paths[s]), missing))):
                return None

        library = FOLDER / self.recipe.library
        link = [*compiler, "-shared", *([] if session.emulated else ["--no-device-link"])]
        run = session.run("link", [*link, *paths.values(), "-o", library], 60)
        names = ", ".join(source.name for source in missing) or "nothing"
        detail = f"{time.monotonic() - start:.1f} s; compiled {names}"
        session.add(run.outcome("the kernels build", detail))
        return library if run.code == 0 else None

    def loads(self, library: Path) -> bool:
        # With no GPU in sight, the doctor loads the library and goes on to the CPU's short checks.
        env = {"CHORUS_KERNELS": str(library), "CUDA_VISIBLE_DEVICES": ""}
        run = self.session.run("load", [self.session.chorus, "doctor"], 60, env=env)
        said = "".join(re.findall(r"^Kernels: (.*)", run.output, re.MULTILINE))
        status = Status.PASSED if said == str(library) else Status.FAILED
        self.session.add(Outcome("chorus loads them", status, said or run.ending, run.log))
        return status == Status.PASSED


def update_kernels(session: Session) -> None:
    # Until it succeeds, later steps would measure kernels that are not the checkout's.
    session.why_stopped = "the checkout's kernels did not build"
    rebuild = Rebuild(session)
    session.kernels_digest = kernel_sources.digest(n.encode() for n in rebuild.objects.values())
    if not rebuild.is_needed():
        session.add(Outcome("the bundle has the checkout's kernels", Status.PASSED))
    elif (library := rebuild.build()) and rebuild.loads(library):
        session.env["CHORUS_KERNELS"] = str(library)
    else:
        return
    session.why_stopped = ""
