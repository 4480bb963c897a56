"""`fieldstation label accept`"""

import argparse
from pathlib import Path

from fieldstation.cli.main import Commands, Result, add_command


def register(commands: Commands) -> None:
    parser = add_command(commands, "accept", "Take the corrected frames into the training set.", _run)
    parser.add_argument("workspace", type=Path, help="the folder that `label pick` wrote")


def _run(args: argparse.Namespace) -> Result:
    from fieldstation.workflows.labelling import accept_corrections

    return accept_corrections(args.workspace)
