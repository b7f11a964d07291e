"""Times one sentence with each built-in model: python benchmarks/builtin_start.py

Each run is a whole process, and Maltu's own cache is empty. An untimed first run downloads the
encoder.
"""

import statistics
import tempfile

from processes import MALTU_COMMAND, measure_process

RUN_COUNT = 3


def main() -> None:
    """Print the median and the longest time of each model, and its peak memory."""
    for model in ("builtin:emotions", "builtin:kote"):
        command = [*MALTU_COMMAND, "classify", model, "배송이 너무 늦어요"]
        runs = []
        for _ in range(1 + RUN_COUNT):
            with tempfile.TemporaryDirectory() as cache_directory:
                runs.append(measure_process(command, environment={"MALTU_CACHE": cache_directory}))
        seconds = [run.seconds for run in runs[1:]]
        print(
            f"{model}: median {statistics.median(seconds):.1f} s, longest {max(seconds):.1f} s,"
            f" {runs[-1].peak_mb:,.0f} MB"
        )


if __name__ == "__main__":
    main()
