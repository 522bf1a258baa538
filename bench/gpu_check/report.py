"""Gathers the checks' outcomes into report-N.md, and their logs into logs-N.tar.gz."""

import enum
import io
import itertools
import tarfile
import threading
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

LOG_BYTES = 128 << 10  # kept of a long log's start, and as many of its end
EXCERPT_LINES = 20
EXCERPTS = 12  # the other failures' logs are in the archive


class Status(enum.Enum):
    PASSED = "passed"
    FAILED = "FAILED"
    CUT_OFF = "CUT OFF"
    BELOW_TARGET = "below target"
    SKIPPED = "skipped"

    @property
    def is_failure(self) -> bool:
        return self in (Status.FAILED, Status.CUT_OFF)


@dataclass(frozen=True)
class Outcome:
    check: str
    status: Status
    detail: str = ""
    log: Path | None = None


def read_log(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(LOG_BYTES)
        if path.stat().st_size > 2 * LOG_BYTES:
            file.seek(-LOG_BYTES, io.SEEK_END)
            data += b"\n[...]\n"
        return (data + file.read(LOG_BYTES)).decode(errors="replace")


def as_cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")[:300]


def tally(outcomes: list[Outcome]) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    return ", ".join(f"{counts[status]} {status.value}" for status in Status if counts[status])


class Report:
    """Rewritten after each outcome, so that a run which is killed still leaves it."""

    def __init__(self, folder: Path, title: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        # Earlier runs keep theirs: a GPU may not be there to repeat them.
        number = next(n for n in itertools.count(1) if not (folder / f"report-{n}.md").exists())
        self.path = folder / f"report-{number}.md"
        self._archive = folder / f"logs-{number}.tar.gz"
        self._title = title
        self._outcomes: dict[str, list[Outcome]] = {}
        self._notes: dict[str, list[str]] = {}
        self._seconds: dict[str, float] = {}
        self._lock = threading.Lock()

    def add(self, step: str, outcome: Outcome) -> None:
        with self._lock:
            self._outcomes.setdefault(step, []).append(outcome)
            words = [f"{step}: {outcome.check}: {outcome.status.value}", as_cell(outcome.detail)]
            print(": ".join(filter(None, words)), flush=True)
            self._write()

    def note(self, step: str, markdown: str) -> None:
        with self._lock:
            self._notes.setdefault(step, []).append(markdown)

    def end_step(self, step: str, seconds: float) -> None:
        with self._lock:
            self._seconds[step] = seconds
            self._write()

    @property
    def failed(self) -> bool:
        return any(o.status.is_failure for step in self._outcomes.values() for o in step)

    def tally_of(self, step: str) -> str:
        return tally(self._outcomes.get(step, []))

    def summary(self) -> str:
        lines = ["| Step | Checks | Seconds |", "| --- | --- | --- |"]
        for step, outcomes in self._outcomes.items():
            seconds = f"{self._seconds[step]:.0f}" if step in self._seconds else "unfinished"
            lines.append(f"| {step} | {tally(outcomes)} | {seconds} |")
        return "\n".join(lines)

    def archive_logs(self, logs: Path) -> None:
        with tarfile.open(self._archive, "w:gz") as archive:
            for path in sorted(logs.iterdir()):
                data = read_log(path).encode()
                entry = tarfile.TarInfo(f"logs/{path.name}")
                entry.size, entry.mtime = len(data), int(path.stat().st_mtime)
                archive.addfile(entry, io.BytesIO(data))

    def _write(self) -> None:
        parts = [f"# {self._title}", self.summary()]
        for step, outcomes in self._outcomes.items():
            rows = ["| Check | Result | Detail |", "| --- | --- | --- |"]
            for o in sorted(outcomes, key=lambda outcome: not outcome.status.is_failure):
                rows.append(f"| {as_cell(o.check)} | {o.status.value} | {as_cell(o.detail)} |")
            parts += [f"## {step}", "\n".join(rows), *self._notes.get(step, [])]
            logs = dict.fromkeys(o.log for o in outcomes if o.status.is_failure and o.log)
            for log in list(logs)[:EXCERPTS]:
                end = "\n".join(line[:300] for line in read_log(log).splitlines()[-EXCERPT_LINES:])
                parts.append(f"The end of `{log.name}`:\n\n```\n{end}\n```")
        self.path.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
