"""Times `berus report --html` on five full sweeps, start-up included. The target is 20 s."""

import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from berus.run_record import RunRecord

SYNTHETIC_SWEEP = Path(__file__).parents[1] / "tests/data/bsuite-scoring/results.tar.gz"
TARGET_SECONDS = 20


def write_sweep(folder: Path, record: RunRecord) -> None:
    folder.mkdir()
    record.write(folder)
    with tarfile.open(SYNTHETIC_SWEEP) as archive:
        for member in archive:
            if file := archive.extractfile(member):
                (folder / Path(member.name).name).write_bytes(file.read())


def time_report(records: list[RunRecord]) -> float:
    with tempfile.TemporaryDirectory() as top:
        for number, record in enumerate(records):
            write_sweep(Path(top, str(number)), record)
        command = [sys.executable, "-m", "berus", "report", top, "--html", f"{top}/report.html"]
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - start


def main() -> int:
    cases = {
        "five seeds": [RunRecord(agent="dqn", config={}, seed=k) for k in range(5)],
        "five configs": [RunRecord(agent="dqn", config={"n_step": k}, seed=0) for k in range(5)],
    }
    seconds = {name: time_report(records) for name, records in cases.items()}
    for name, taken in seconds.items():
        print(f"{name}: {taken:.1f} s")
    return int(max(seconds.values()) >= TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
