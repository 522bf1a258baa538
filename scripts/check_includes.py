"""check_includes.py [ROOT]: fails on an include that points up, or on a cycle among folders.

docs/architecture.md describes the layers.
"""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# From the top. A folder may include those after it.
LAYERS = [
    "launch",
    "library",
    "server",
    "batch",
    "data",
    "tasks",
    "session",
    "coordinator",
    "models",
    "runtime",
    "text",
    "hub",
    "parallel",
    "util",
]
# These use the product, and no part of it may use them.
USERS = ["tests", "bench", "examples"]
SUFFIXES = {".h", ".cc", ".cu", ".cuh"}
INCLUDE = re.compile(r'\s*#\s*include\s+"([^"]+)"')


class Include(NamedTuple):
    source: Path
    line: int
    target: Path

    def __str__(self) -> str:
        return f"{self.source}:{self.line} includes {self.target}"


def find_includes(root: Path) -> Iterator[Include]:
    """The layers' includes of the project's own files, with paths from the root."""
    # The header that protoc generates counts as a file beside its .proto.
    generated = {
        f"{proto.stem}.pb.h": proto for layer in LAYERS for proto in (root / layer).rglob("*.proto")
    }
    for layer in LAYERS:
        for source in sorted((root / layer).rglob("*")):
            if source.suffix not in SUFFIXES:
                continue
            for number, line in enumerate(source.read_text().splitlines(), 1):
                if not (match := INCLUDE.match(line)):
                    continue
                name = match[1]
                places = [source.parent / name, generated.get(name, root / name)]
                if target := next((place for place in places if place.is_file()), None):
                    yield Include(
                        source.relative_to(root), number, target.resolve().relative_to(root)
                    )


def upward(includes: list[Include]) -> Iterator[str]:
    order = USERS + LAYERS
    for include in includes:
        ours, theirs = include.source.parts[0], include.target.parts[0]
        if theirs not in order:
            yield f"{include}, which is in no layer; add {theirs}/ to {Path(__file__).name}"
        elif order.index(theirs) < order.index(ours):
            yield f"{include}, and {theirs}/ is above {ours}/"


def siblings(include: Include) -> tuple[Path, Path] | None:
    """The folders at which the two paths part. None if one file's folder holds the other's."""
    ours, theirs = include.source.parent.parts, include.target.parent.parts
    for depth, (one, other) in enumerate(zip(ours, theirs, strict=False), 1):
        if one != other:
            return Path(*ours[:depth]), Path(*theirs[:depth])
    return None


def cycles(includes: list[Include]) -> Iterator[str]:
    """Within each layer, as a cycle among layers has an include that points up."""
    examples: dict[tuple[Path, Path], Include] = {}
    for include in includes:
        if (edge := siblings(include)) and len(edge[0].parts) > 1:
            examples.setdefault(edge, include)
    while True:
        sorter: graphlib.TopologicalSorter[Path] = graphlib.TopologicalSorter()
        for ours, theirs in examples:
            sorter.add(theirs, ours)
        try:
            sorter.prepare()
            return
        except graphlib.CycleError as error:
            folders = error.args[1]
        steps = [examples.pop(edge) for edge in zip(folders, folders[1:], strict=False)]
        names = " and ".join(f"{folder}/" for folder in folders[1:])
        yield "\n  ".join([f"{names} include each other:", *map(str, steps)])


def main() -> int:
    root = Path(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parents[1]).resolve()
    includes = list(find_includes(root))
    problems = [*upward(includes), *cycles(includes)]
    for problem in problems:
        print(problem)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
