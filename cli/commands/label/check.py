"""`fieldstation label check`"""

import argparse
from pathlib import Path

from fieldstation.cli.main import Commands, Result, add_command


def register(commands: Commands) -> None:
    parser = add_command(commands, "check", "Name the faults in a set of labels, without training.", _run)
    parser.add_argument("data", type=Path, help="a folder of labelled pictures, or its label file")


def _run(args: argparse.Namespace) -> Result:
    from fieldstation.workflows.labelling import check_labels

    return check_labels(args.data)
