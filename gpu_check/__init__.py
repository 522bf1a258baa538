"""Checks the CUDA back end on real hardware. scripts/gpu-check starts it; see docs/gpu-check.md."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# The benchmark's workloads, tokenizer and tables serve here too.
sys.path.append(str(ROOT / "bench"))
