"""Each sticky card from JPEG to result, against `sahi` slicing YOLO11n at full resolution; and peak memory.

The peer has random weights, as its own cannot be fetched. They find nothing, so it has no boxes to merge,
which favours it. Ours also loads its model, judges each picture, measures each insect and writes the table.
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyvips
from harness import arguments, side_by_side
from site_peer import yolo

from fieldstation.core.photos import find_media
from fieldstation.workflows.count import CountSettings, count

SLICING = {"slice_height": 640, "slice_width": 640, "overlap_height_ratio": 0.2, "overlap_width_ratio": 0.2}
MEMORY = """
import sys
from fieldstation.cli.main import main
main(["count", *sys.argv[1:], "--out", "counts.csv"])
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1000)
"""


def peers(cards):
    model = yolo("yolo11n.yaml")
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    model.save("peer.pt")
    exported = yolo("peer.pt").export(format="openvino", imgsz=640)
    for name, path in (("PyTorch", "peer.pt"), ("OpenVINO", exported)):
        peer = AutoDetectionModel.from_pretrained("ultralytics", model_path=str(path), device="cpu")

        def sliced(peer=peer):
            for card in cards:
                get_sliced_prediction(str(card), peer, perform_standard_pred=False, verbose=0, **SLICING)

        yield f"sahi, YOLO11n on {name}", sliced


def command(name, *words):
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", MEMORY, *words], capture_output=True, text=True, check=True)
    lines = done.stdout.splitlines()
    print(f"`count`, {name}: {time.perf_counter() - started:.1f} s, {lines[-1]} MB. {lines[0]}", flush=True)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("bundle", type=Path, help="a detector trained on sticky-cards")
    parser.add_argument("--cards", type=int, default=18)
    args = parser.parse_args()
    bundle, folder = args.bundle.resolve(), args.data / "insects/sticky-cards/train/images"
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        cards = find_media(folder)[:: 36 // args.cards][: args.cards]
        Path("cards").mkdir()
        for card in cards:
            Path("cards", card.name).symlink_to(card)
        contenders = {
            "trained": lambda: count("cards", "counts.csv", CountSettings(detector=bundle)),
            "untrained": lambda: count("cards", "counts.csv"),
        }
        seconds = side_by_side(contenders | dict(peers(cards)), rounds=2)
        for name, spent_s in seconds.items():
            print(f"{name}: {1000 * spent_s / len(cards):.0f} ms a card, {spent_s / seconds['trained']:.1f}x")
        command("36 cards", folder, "--model", bundle)
        tray = pyvips.Image.new_from_file(find_media(args.data / "insects/trays")[1])
        for name in ("scan.jpg", "scan.tif"):
            tray.crop(0, 0, 2000, 2000).replicate(5, 5).write_to_file(name)
            command(f"100 megapixels, {name}", name)


if __name__ == "__main__":
    main()
