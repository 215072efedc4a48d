"""Ingest's peak memory on files whose rows are blank, very short, or all the same.

    python benchmarks/ingest_memory.py --rows 5000000

Such files hold many rows in few bytes, so anything that is sized by bytes alone fails on them.
Each is ingested by a process of its own, into a new workspace.
"""

import argparse
import gzip
import tempfile
from pathlib import Path

from ingest import measure

HEADER = "ts,campaign_id,impression_id,value,bid,won,cost\n"
GOOD = "1772445600,a,1,1,1,1,1\n"
ROWS_AT_ONCE = 100_000
# A line to repeat, in which {} is the row's number.
CASES = {
    "empty lines": "\n",
    "blank cells": ",,,,,,\n",
    "blank quoted cells": '"","","","","","",""\n',
    "too few cells": "1,a\n",
    "required cells empty": ",a,,,,,\n",
    "short rows": "1772445600,a,{},1,1,1,1\n",
    "identical, one id": GOOD,
    "identical, no id": "1772445600,a,,1,1,1,1\n",
}


def write_log(path: Path, line: str, rows: int) -> None:
    with gzip.open(path, "wt", compresslevel=1) as file:
        file.write(HEADER + GOOD)
        for start in range(0, rows, ROWS_AT_ONCE):
            numbers = range(start, min(start + ROWS_AT_ONCE, rows))
            file.write("".join(map(line.format, numbers)) if "{}" in line else line * len(numbers))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    for case in options.only:
        with tempfile.TemporaryDirectory() as name:
            log, workspace = Path(name, "log.csv.gz"), Path(name, "workspace")
            write_log(log, CASES[case], options.rows)
            # Bad rows are allowed, so that every one of them has to be kept in quarantine.
            measure(
                case,
                "-m",
                "sorl_data",
                "ingest",
                log,
                "--max-bad-share=1",
                "--workspace",
                workspace,
            )


if __name__ == "__main__":
    main()
