"""Trying a bundle on this host: each runtime and precision, for speed and for agreement with float.

It runs as a process of its own, so that a device never holds the losers' memory.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from fieldstation.models.bundle import GRAPHS, PROBE, Bundle, open_bundle
from fieldstation.models.engines import ENGINES, Network, load_graph


def probe_error(network: Network, probe: Path) -> float:
    """Distance of the network's outputs from float's, relative to their size; the worst output's."""
    with np.load(probe) as saved:
        results = [network(batch) for batch in saved["inputs"]]
        errors = []
        for index, outputs in enumerate(zip(*results, strict=True)):
            expected = saved[f"output{index}"].astype(np.float64)
            errors.append(np.linalg.norm(np.stack(outputs) - expected) / (np.linalg.norm(expected) + 1e-12))
    return float(np.max(errors))


def try_bundle(bundle: Bundle) -> list[dict[str, Any]]:
    """One row for each way to run the bundle. `cpu_ms` is per input, on one core."""
    return [
        {"engine": engine, "precision": precision, **_try_graph(bundle, name, engine)}
        for precision, name in GRAPHS.items()
        if name in bundle.manifest.files
        for engine in ENGINES
    ]


def _try_graph(bundle: Bundle, name: str, engine: str) -> dict[str, Any]:
    try:
        network = load_graph(bundle.path / name, engine, threads=1)
        error = probe_error(network, bundle.path / PROBE)
    except Exception as failure:  # each runtime has its own exception types; the other may still work
        return {"passed": False, "failure": str(failure)[:300]}
    batch = np.load(bundle.path / PROBE)["inputs"][0]
    spent_s: list[float] = []
    while len(spent_s) < 10 and sum(spent_s) < 0.3:
        started = time.process_time()
        network(batch)
        spent_s.append(time.process_time() - started)
    # CPUs without VNNI can clip INT8 sums, which shows as far more error than the gate saw.
    passed = error <= 1.5 * bundle.manifest.probe_error + 0.01
    return {"passed": passed, "error": error, "cpu_ms": 1000 * min(spent_s)}


if __name__ == "__main__":
    print(json.dumps(try_bundle(open_bundle(Path(sys.argv[1])))))
