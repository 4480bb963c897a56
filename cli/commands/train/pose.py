"""`fieldstation train pose`"""

import argparse
from pathlib import Path

from fieldstation.cli.commands.train.detector import add_training_options
from fieldstation.cli.main import Commands, Result, add_command


def register(commands: Commands) -> None:
    parser = add_command(commands, "pose", "Train keypoints, heading and body length.", _run)
    parser.add_argument("data", type=Path, help="DeepLabCut, SLEAP or COCO keypoints")
    add_training_options(parser, minutes=10)
    parser.add_argument(
        "--skeleton", help="'drone', or a YAML file of parts and edges (default: the labels' own)"
    )
    parser.add_argument(
        "--front", metavar="PART", help="the keypoint at the body's front (default: the nose)"
    )
    parser.add_argument("--back", metavar="PART", help="the keypoint at its back (default: the tail's base)")


def _run(args: argparse.Namespace) -> Result:
    from fieldstation.workflows.train_pose import train_pose

    return train_pose(
        args.data,
        args.out,
        args.minutes,
        skeleton=args.skeleton,
        front=args.front,
        back=args.back,
        steps=args.steps,
    )
