"""Checks the CUDA back end on real hardware. scripts/gpu-check starts it; see docs/gpu-check.md."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
