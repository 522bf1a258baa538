"""Checks result files against transformers, all in one process, as torch is slow to start.

    python -m gpu_check.compare MODEL (RESULTS.jsonl DTYPE greedy|sampled)...

Ends each file's findings with the line `verdict RESULTS.jsonl ok|FAIL: FIGURES`.
"""

import contextlib
import io
import sys
import traceback

from gpu_check import ROOT


def main() -> None:
    sys.path.append(str(ROOT / "tests/reference"))
    import check_output

    model, *words = sys.argv[1:]
    for results, dtype, kind in zip(words[::3], words[1::3], words[2::3], strict=True):
        sys.argv[1:] = [model, results, "--dtype", dtype, *["--greedy"] * (kind == "greedy")]
        with contextlib.redirect_stdout(io.StringIO()) as findings:
            try:
                check_output.main()
            except Exception as error:  # such as null for a log-probability that was NaN
                traceback.print_exc()
                print(f"FAIL: {error!r}")
        *faults, verdict = findings.getvalue().splitlines()
        print(*faults, f"verdict {results} {'; '.join([verdict, *faults[-1:]])}", sep="\n")


if __name__ == "__main__":
    main()
