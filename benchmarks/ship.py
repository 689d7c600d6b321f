"""Packs folders that `berus bsuite` wrote into the results that `berus report berus:AGENT` reads.

python benchmarks/ship.py runs/dqn runs/random
"""

import sys
import zipfile
from pathlib import Path

from berus.run_record import RunRecord

RESULTS = Path(__file__).resolve().parents[1] / "berus/scorecard/results"


def pack(folder: Path) -> None:
    if (record := RunRecord.read(folder)) is None:
        sys.exit(f"{folder} has no run.json.")
    with zipfile.ZipFile(RESULTS / f"{record.agent}.zip", "w") as archive:
        for path in sorted([*folder.glob("*.csv"), *folder.rglob("*.json")]):
            undated = zipfile.ZipInfo(path.relative_to(folder).as_posix())
            undated.external_attr = 0o644 << 16
            archive.writestr(undated, path.read_bytes(), zipfile.ZIP_DEFLATED, 9)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        pack(Path(name))
