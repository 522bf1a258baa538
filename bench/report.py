"""Writes results as Markdown, and puts that into a page of the docs."""

import itertools
import re
from pathlib import Path

from results import ARITHMETIC_FLAGS, DEFAULT_TARGET, Result, fastest
from tables import format_ratio, format_seconds, format_table

BEGIN = "<!-- scripts/bench --write-docs replaces what follows. -->"
END = "<!-- End of what scripts/bench writes. -->"
CHART_TEXT = "Share of the roofline that chorus and the fastest peer reach on each workload"


def standing(result: Result) -> tuple[str, str]:
    """The share of the roofline and the lead over the fastest peer, beside their targets."""
    share = format_ratio(result.roofline, result.chorus, "{:.1%}")
    lead = format_ratio(result.peer, result.chorus)
    target = result.target
    if target and result.bf16_by_default:
        # The fp32 roofline doesn't bound bf16 products, so no share of it meets a target.
        if result.lead:
            lead += f" ({verdict(result.lead >= target.lead)} {target.lead:g}×)"
    elif target:
        reached = result.share or 0
        share += f" ({verdict(reached >= target.share)} {target.share:.0%})"
        if (result.lead or 0) >= target.lead:
            lead += f" (meets {target.lead:g}×)"
        elif reached >= target.share_without_lead:
            lead += f" (meets {target.share_without_lead:.0%} of the roofline instead)"
        elif result.lead:
            lead += f" (misses {target.lead:g}× or {target.share_without_lead:.0%})"
    return share, lead


def arithmetic_rows(result: Result) -> dict[str, str]:
    rows = {f"chorus `{flag}`": format_seconds(s) for flag, s in result.by_arithmetic.items()}
    timed = [s for s in result.by_arithmetic.values() if not isinstance(s, str)]
    if len(timed) == len(ARITHMETIC_FLAGS) and not isinstance(result.chorus, str):
        ratio = result.chorus / min(timed)
        judged = f"{ratio:.2f}× ({verdict(ratio <= DEFAULT_TARGET)} {DEFAULT_TARGET:g}×)"
        rows["Default / the faster of those"] = judged
    return rows


def as_column(result: Result) -> dict[str, str]:
    """One column of the table, by the label of the row."""
    share, lead = standing(result)
    winner = fastest(result.trials)
    precision = "bf16 weights and products" if result.bf16_by_default else "bf16"
    column = {
        "Arithmetic needed": f"{result.work.flops / 1e12:.2f} TFLOP",
        "Weights read, at least": f"{result.work.weight_bytes / 1e9:.0f} GB",
        "Peak rates": result.peak_rates,
        "Roofline": format_seconds(result.roofline),
        f"**chorus**, {precision}": f"**{format_seconds(result.chorus)}**",
        "Fastest peer": format_seconds(result.peer) + (f", {winner.engine}" if winner else ""),
        "**Share of the roofline**": share,
        "**Fastest peer / chorus**": lead,
        "Output tokens a second": format_ratio(result.generated_tokens, result.chorus, "{:,.0f}"),
        "Prompt tokens computed, of distinct ones": (
            f"{result.computed_prompt_tokens:,} of {result.work.prompt_tokens:,}"
        ),
    }
    column |= arithmetic_rows(result)
    if result.deterministic is not None:
        column["chorus `--deterministic`"] = format_seconds(result.deterministic)
        column["`--deterministic` / default"] = format_ratio(result.deterministic, result.chorus)
    for trial in sorted(result.trials, key=lambda trial: (trial.engine.lower(), trial.setting)):
        label = f"One run: {trial.engine}, {trial.setting}"
        column[label] = format_seconds(trial.seconds)
    return column


def verdict(met: bool) -> str:
    return "meets" if met else "misses"


def shape_table(shape: str, results: list[Result]) -> str:
    columns = [as_column(result) for result in results]
    labels = dict.fromkeys(label for column in columns for label in column)
    header = [f"`{shape}`", *(f"`{result.workload}`" for result in results)]
    rows = [[label, *(column.get(label, "") for column in columns)] for label in labels]
    return format_table([header, *rows])


def markdown(results: list[Result]) -> str:
    """A table for each shape. The results are in order, and have the same conditions."""
    repeats = " or ".join(map(str, sorted({result.repeats for result in results})))
    parts = [f"{results[0].conditions}. Random weights. Runs for each median: {repeats}.\n"]
    for shape, group in itertools.groupby(results, lambda result: result.shape):
        parts.append(shape_table(shape, list(group)))
    return "\n".join(parts)


def without_verdicts(tables: str) -> str:
    """For the docs, which give figures and not our targets."""
    return re.sub(r" \((meets|misses) [^)]*\)", "", tables)


def replace_region(page: Path, text: str) -> None:
    before, _, rest = page.read_text().partition(BEGIN)
    _, found, after = rest.partition(END)
    if not found:
        raise SystemExit(f"{page} needs the lines {BEGIN} and {END}")
    page.write_text(f"{before}{BEGIN}\n\n{text}\n{END}{after}")
