"""`fieldstation label similar`"""

import argparse
from pathlib import Path

from fieldstation.cli.commands.train.classifier import add_picture_options
from fieldstation.cli.main import Commands, Result, add_command


def register(commands: Commands) -> None:
    parser = add_command(commands, "similar", "Label many animals at once, by likeness to a few.", _run)
    parser.add_argument("examples", type=Path, help="a few crops in a folder for each class")
    parser.add_argument("pool", type=Path, help="a folder of unlabelled pictures")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    add_picture_options(parser, "crops")


def _run(args: argparse.Namespace) -> Result:
    from fieldstation.workflows.train_classifier import find_similar

    return find_similar(
        args.examples, args.pool, args.out, pictures=args.pictures, large=args.large, detector=args.detector
    )
