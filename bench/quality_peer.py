"""Measures what llama.cpp's quantised types cost a real model, with llama.cpp's own tools."""

import hashlib
import json
import re
import shutil
import struct
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

import gguf
import measure
from engines.llama_server import QUANTIZED
from measure import NoFigure
from quality_text import WINDOW_TOKENS, Sample

PROGRAMS = ["convert_hf_to_gguf.py", "llama-quantize", "llama-perplexity"]


@dataclass(frozen=True)
class Quality:
    """Of one mode of an engine, beside the same engine's bf16."""

    mode: str
    bits_per_weight: float | None
    perplexity: float
    increase: float = 0  # as a share of bf16's perplexity
    increase_error: float = 0  # the standard error, from each token's difference
    divergence: float = 0  # in nats


def describe(kind: str, path: Path) -> tuple[str, float]:
    """The mode's name, and the bits per weight of the file's matrices."""
    matrices = [tensor for tensor in gguf.GGUFReader(path).tensors if len(tensor.shape) > 1]
    table = next(t.tensor_type.name for t in matrices if t.name == "token_embd.weight")
    bits = 8 * sum(int(t.n_bytes) for t in matrices) / sum(int(t.n_elements) for t in matrices)
    return (kind if table == kind else f"{kind}, embeddings in {table}"), bits


def check_tokens(logits: Path, sample: Sample) -> None:
    """llama-perplexity takes only text, but writes its tokens before the logits."""
    header = struct.Struct(f"8x 3i {len(sample.tokens)}i")
    with logits.open("rb") as file:
        if list(header.unpack(file.read(header.size))[3:]) != sample.tokens:
            raise NoFigure("it splits the text into other tokens than tokenizer.json does")


def last_figures(pattern: str, output: str) -> list[float]:
    if not (found := list(re.finditer(pattern, output))):
        raise NoFigure(f"llama-perplexity printed nothing like {pattern}")
    return [float(figure) for figure in found[-1].groups()]


def measure_types(model: Path, sample: Sample, scratch: Path) -> list[Quality]:
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        raise NoFigure(f"PATH lacks {', '.join(missing)}")
    text, logits, source = scratch / "text", scratch / "logits", scratch / "BF16.gguf"
    text.write_text(sample.text, encoding="utf-8")
    converter = str(shutil.which(PROGRAMS[0]))
    measure.run([sys.executable, converter, model, "--outtype", "bf16", "--outfile", source])
    score: list[str | Path] = ["llama-perplexity", "-f", text, "--kl-divergence-base", logits]
    score += ["-c", str(WINDOW_TOKENS), "--chunks", str(len(sample.windows()))]

    # The later runs print this too, but from saved logits in which unlikely tokens are clipped.
    (base,) = last_figures(r"\[\d+\]([\d.]+),", measure.run([*score, "-m", source]))
    check_tokens(logits, sample)
    results = [Quality(*describe("BF16", source), base)]
    for kind in QUANTIZED.values():
        path = scratch / f"{kind}.gguf"
        measure.run(["llama-quantize", source, path, kind])
        output = measure.run([*score, "-m", path, "--kl-divergence"])
        (perplexity,) = last_figures(r"Mean PPL\(Q\) +: +([\d.]+)", output)
        (error,) = last_figures(r"Mean PPL\(Q\)/PPL\(base\) +:.*± +([\d.]+)", output)
        (divergence,) = last_figures(r"Mean +KLD: +(-?[\d.]+)", output)
        increase = perplexity / base - 1
        results.append(Quality(*describe(kind, path), perplexity, increase, error, divergence))
    return results


def llama_cpp_quality(model: Path, sample: Sample, folder: Path, afresh: bool) -> list[Quality]:
    """The figures stay in `folder`, for as long as the weights and tokens are the same."""
    files = sorted(model.resolve().glob("*.safetensors"))
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime) for file in files]
    digest = hashlib.sha256(json.dumps([stamps, sample.windows()]).encode()).hexdigest()
    saved = folder / f"quality-llama.cpp-{digest[:16]}.json"
    if afresh or not saved.exists():
        with tempfile.TemporaryDirectory(dir=folder) as scratch:  # the files have gigabytes
            results = measure_types(model, sample, Path(scratch))
            draft = Path(scratch) / saved.name
            draft.write_text(json.dumps([asdict(result) for result in results], indent=2))
            draft.replace(saved)
    return [Quality(**fields) for fields in json.loads(saved.read_text())]
