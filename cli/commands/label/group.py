"""`fieldstation label group`"""

import argparse
from pathlib import Path

from fieldstation.cli.commands.train.detector import add_footage_options
from fieldstation.cli.main import Commands, Result, add_command


def register(commands: Commands) -> None:
    parser = add_command(
        commands, "group", "Sort the animals in footage by look, into folders to name.", _run
    )
    parser.add_argument("media", type=Path, help="a folder of photos and videos")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    add_footage_options(parser)


def _run(args: argparse.Namespace) -> Result:
    from fieldstation.workflows.train_classifier import group_footage

    return group_footage(args.media, args.out, scene=args.scene, model=args.model)
