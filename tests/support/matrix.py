"""Divides a test's cases between the quick suite and the slow group that runs the full matrix."""

import pytest

FULL_MATRIX = pytest.mark.slow("matrix")


def with_quick(cases, *quick, others="matrix"):
    """All of `cases` for parametrize, of which only the `quick` ones are in the quick suite."""
    assert all(case in cases for case in quick)
    return [
        pytest.param(
            *(case if isinstance(case, tuple) else [case]),
            marks=[] if case in quick else pytest.mark.slow(others),
        )
        for case in cases
    ]
