"""The figures of one shape on one workload, their targets, and the JSON file that keeps them."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from shape import Work
from tables import Seconds


@dataclass(frozen=True)
class Target:
    share: float  # of the roofline
    lead: float  # the fastest peer's time over chorus's
    share_without_lead: float  # from here on, the lead isn't needed


# For the CPU, at these shapes.
TARGET_SHAPES = ["smollm2-135m", "qwen3-0.6b"]
TARGETS = {
    "single": Target(0.90, 1.2, 0.95),
    "mixed": Target(0.70, 2, 0.85),
    "shared-prefix": Target(0.70, 2, 0.85),
}

ARITHMETIC_FLAGS = ["--bf16-products", "--no-bf16-products"]
DEFAULT_TARGET = 1.05  # the default's time over that of the faster of those


@dataclass(frozen=True)
class Trial:
    """One run of a peer, to find the fastest."""

    engine: str
    setting: str
    seconds: Seconds


@dataclass(frozen=True)
class Result:
    shape: str
    workload: str
    conditions: str  # only results of the same conditions share a table
    target: Target | None
    repeats: int
    generated_tokens: int
    work: Work
    peak_rates: str
    roofline: float
    chorus: Seconds
    deterministic: Seconds | None  # the CPU is always deterministic
    bf16_by_default: bool
    by_arithmetic: dict[str, Seconds]  # for each of ARITHMETIC_FLAGS that was timed
    computed_prompt_tokens: int
    trials: list[Trial]
    peer: Seconds  # of the fastest in the trials

    def share_of(self, seconds: Seconds) -> float | None:
        return None if isinstance(seconds, str) else self.roofline / seconds

    @property
    def share(self) -> float | None:
        return self.share_of(self.chorus)

    @property
    def peer_share(self) -> float | None:
        return self.share_of(self.peer)

    @property
    def lead(self) -> float | None:
        return self.share / self.peer_share if self.share and self.peer_share else None


def fastest(trials: list[Trial]) -> Trial | None:
    finished = [trial for trial in trials if not isinstance(trial.seconds, str)]
    return min(finished, key=lambda trial: trial.seconds, default=None)


def save(results: list[Result], path: Path) -> None:
    draft = path.with_name(f"{path.name}.partial")
    draft.write_text(json.dumps([asdict(result) for result in results], indent=2) + "\n")
    draft.replace(path)


def load(path: Path) -> list[Result]:
    results = []
    try:
        for fields in json.loads(path.read_text()) if path.exists() else []:
            fields["target"] = fields["target"] and Target(**fields["target"])
            fields["work"] = Work(**fields["work"])
            fields["trials"] = [Trial(**trial) for trial in fields["trials"]]
            results.append(Result(**fields))
    except (ValueError, TypeError, KeyError) as error:
        raise SystemExit(f"{path} holds no results of this benchmark ({error})") from None
    return results
