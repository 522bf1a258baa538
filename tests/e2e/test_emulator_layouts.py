"""The fragment layouts of the emulator's mma and ldmatrix, compared with CuTe's."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.machine import ROOT, build_setting, built, cannot_run, need_cuda_build

CUTLASS = Path(sys.prefix) / "include"

pytestmark = pytest.mark.xdist_group("cute")  # so that its program is compiled once


def output_of(*command, text=None):
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.fixture(scope="module")
def layouts(tmp_path_factory):
    """By name, the element that each value of each lane is. Matrices are column-major."""
    need_cuda_build()
    if not (CUTLASS / "cute" / "tensor.hpp").exists():
        cannot_run(f"CUTLASS's headers are not in {CUTLASS}")
    program = tmp_path_factory.mktemp("cute") / "cute_layouts"
    # Given a .cc file, nvcc only runs the host compiler with the toolkit's include folders.
    output_of(
        build_setting("CMAKE_CUDA_COMPILER"),
        f"-ccbin={build_setting('CMAKE_CXX_COMPILER')}",
        "-std=c++20",
        f"-Xcompiler=-idirafter,{CUTLASS}",
        ROOT / "tests" / "emulator" / "self_test" / "cute_layouts.cc",
        f"-o={program}",
    )
    lines = map(str.split, output_of(program).splitlines())
    return {name: np.array(indices, dtype=int) for name, *indices in lines}


def run_twin(name, *fragments):
    numbers = " ".join(map(str, np.concatenate(fragments)))
    return np.array(output_of(built("run_twin"), name, text=numbers).split(), dtype=float)


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
def test_mma(layouts, dtype):
    def fragment(matrix, operand):
        return matrix.flatten(order="F")[layouts[f"{dtype}.{operand}"]]

    # Small integers are exact in both types.
    random = np.random.default_rng(1)
    a, b, c = (random.integers(-100, 100, shape) for shape in [(16, 16), (8, 16), (16, 8)])
    result = run_twin(dtype, fragment(a, "a"), fragment(b, "b"), fragment(c, "c"))
    np.testing.assert_array_equal(result, fragment(a @ b.T + c, "c"))


@pytest.mark.parametrize("name", ["ldmatrix", "ldmatrix.trans"])
def test_ldmatrix(layouts, name):
    result = run_twin(name, layouts[f"{name}.source"])
    np.testing.assert_array_equal(result, layouts[f"{name}.destination"])
