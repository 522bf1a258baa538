"""The kernels' sources in this checkout, and the digests that tell when one must be compiled."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from gpu_check import ROOT

FOLDER = ROOT / "runtime/cuda/kernels"


def included_files(source: Path, flags: Sequence[str] = ("-I.",)) -> list[Path]:
    """`source` and the project's headers that a compiler with these flags reads for it."""
    folders = [ROOT / flag[2:] for flag in flags if flag.startswith("-I")]
    forced = [ROOT / flags[i + 1] for i, flag in enumerate(flags) if flag == "-include"]
    waiting, found = [source, *forced], set()
    while waiting:
        file = waiting.pop()
        if file in found:
            continue
        found.add(file)
        for name in re.findall(r'^\s*#\s*include "(.+?)"', file.read_text("utf-8"), re.MULTILINE):
            places = [folder / name for folder in (file.parent, *folders)]
            waiting += [place.resolve() for place in places if place.is_file()][:1]
    return sorted(found, key=str)


def digest(parts: Iterable[bytes]) -> str:
    digests = "".join(hashlib.sha256(part).hexdigest() for part in parts)
    return hashlib.sha256(digests.encode()).hexdigest()[:16]


def interface_digest() -> str:
    """Of the headers that the program shares. cmake/kernel_library.cmake computes the same."""
    return digest(file.read_bytes() for file in included_files(FOLDER / "table.h"))


def object_names(flags: Sequence[str]) -> dict[Path, str]:
    """A name for each source's object, which changes with all that goes into it.

    Contents count and times do not, as a copied checkout has new times.
    """
    names = {}
    for source in sorted(FOLDER.rglob("*.cu")):
        contents = [file.read_bytes() for file in included_files(source, flags)]
        names[source] = f"{source.stem}-{digest([' '.join(flags).encode(), *contents])}.o"
    return names
