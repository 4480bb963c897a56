"""Every feature's speed and peak memory, through each of its interfaces, at two sizes, beside its peer.

Each cell is a process of its own, run once, on one core. Needs the [bench] extra, Mosquitto and Chromium.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import speed_station
import speed_traps
import speed_video
from harness import arguments
from speed_ways import WAYS, Case, Feature

FEATURES = {one.name: one for part in (speed_traps, speed_video, speed_station) for one in part.FEATURES}


def do_cell(feature: Feature, way: str, case: Case) -> dict:
    """In the cell's own process. A way yields its job once it is set up, and only the job is timed."""
    if way == "make":
        feature.make(case)
        return {}
    with contextmanager(feature.ways[way])(case) as job:
        started = time.perf_counter()
        said = job()
        return {"seconds": time.perf_counter() - started} | (vars(said) if hasattr(said, "remark") else {})


def run_cell(feature: Feature, way: str, size: int, data: Path, work: Path) -> dict:
    """Linux hands a process's peak memory down to those that it starts, so this one stays small."""
    given = work / feature.make.__name__ / str(size)
    with tempfile.TemporaryDirectory(dir=work) as out, tempfile.TemporaryFile("w+") as log:
        words = [sys.executable, __file__, feature.name, "--data", data, "--cell", way, size, given, out]
        process = subprocess.Popen(list(map(str, words)), stdout=log, stderr=log)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            log.seek(0)
            print(f"{feature.name}, {way}, {size} failed:\n{log.read()[-3000:]}", file=sys.stderr)
            return {}
        return json.loads(Path(out, "cell.json").read_text()) | {"mb": usage.ru_maxrss * 1024 / 1e6}


def measure(feature: Feature, ways: list[str], data: Path, work: Path) -> dict[str, dict[int, dict]]:
    cells: dict[str, dict[int, dict]] = {way: {} for way in WAYS if way in feature.ways and way in ways}
    for size in feature.sizes if cells else ():
        if not (made := work / feature.make.__name__ / f"{size}.made").exists():
            run_cell(feature, "make", size, data, work) and made.touch()
        for way in cells:
            if way != "peer" or size == feature.peer_size:
                cells[way][size] = run_cell(feature, way, size, data, work)
    return cells


def rows(feature: Feature, cells: dict[str, dict[int, dict]]):
    """The peer's seconds for each item are set against ours on the larger input, or else on its own."""
    peer = cells.get("peer", {}).get(feature.peer_size)
    label = f"**{feature.name}**, {' and '.join(f'{size:,}' for size in feature.sizes)} {feature.unit}"
    for way, sized in cells.items():
        both = [sized.get(size) or {} for size in (*feature.sizes, None)[:2]]
        shown = [
            ", ".join(filter(None, [f"{one['seconds']:.3g}", one.get("remark")])) if one else ""
            for one in both
        ]
        growth = f"{both[1]['seconds'] / both[0]['seconds']:.1f}" if all(both) else ""
        memory = ", ".join(f"{one['mb']:.0f}" for one in both if one)
        size, ratio = feature.sizes[-1] if feature.peer_is_linear else feature.peer_size, ""
        if peer and way != "peer" and sized.get(size):
            ratio = f"{peer['seconds'] / feature.peer_size / (sized[size]['seconds'] / size):.1f}"
        through = f"*{feature.peer}*" if way == "peer" else way
        yield f"| {' | '.join([label, through, *shown, growth, memory, ratio])} |"
        label = ""


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("features", nargs="*", default=list(FEATURES), help=f"of {', '.join(FEATURES)}")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--small", action="store_true", help="leave out the large inputs")
    parser.add_argument("--work", type=Path, help="keep the inputs here, for the next run")
    parser.add_argument("--cell", nargs=4, help="internal: run one cell in this process")
    args = parser.parse_args()
    if args.cell:
        way, size, given, out = args.cell
        Path(given).mkdir(parents=True, exist_ok=True)
        result = do_cell(FEATURES[args.features[0]], way, Case(args.data, int(size), Path(given), Path(out)))
        Path(out, "cell.json").write_text(json.dumps(result))
        return
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    print("| feature | through | small, s | large, s | growth | peak MB | times the peer's speed |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        (work := (args.work or Path(scratch)).absolute()).mkdir(parents=True, exist_ok=True)
        for name in args.features:
            feature = (
                replace(FEATURES[name], sizes=FEATURES[name].sizes[:1]) if args.small else FEATURES[name]
            )
            print(*rows(feature, measure(feature, args.ways, args.data, work)), sep="\n", flush=True)


if __name__ == "__main__":
    main()
