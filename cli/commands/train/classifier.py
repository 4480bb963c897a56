"""`fieldstation train classifier`"""

import argparse
from pathlib import Path

from fieldstation.cli.main import Commands, Result, add_command


def register(commands: Commands) -> None:
    parser = add_command(commands, "classifier", "Learn species from a few examples of each.", _run)
    parser.add_argument(
        "data", type=Path, help="a folder for each class, a table of file and species, or box labels"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="BUNDLE", help="the folder to write")
    parser.add_argument("--taxonomy", type=Path, metavar="CSV", help="each class's genus, family and so on")
    parser.add_argument("--crops", action="store_true", help="each picture is already one animal, cut out")
    parser.add_argument("--model", type=Path, metavar="BUNDLE", help="the embedder to use")
    parser.add_argument("--detector", type=Path, metavar="BUNDLE", help="the detector that finds each animal")
    parser.add_argument("--minutes", type=float, help="has no effect here: fitting takes seconds")


def _run(args: argparse.Namespace) -> Result:
    from fieldstation.workflows.train_classifier import train_classifier

    return train_classifier(
        args.data,
        args.out,
        taxonomy=args.taxonomy,
        crops=args.crops,
        embedder=args.model,
        detector=args.detector,
    )
