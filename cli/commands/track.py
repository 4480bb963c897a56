import argparse
from pathlib import Path

from fieldstation.cli.main import Commands, Result, add_command


def register(commands: Commands) -> None:
    parser = add_command(commands, "track", "Follow animals through a video or stored detections.", _track)
    add = parser.add_argument
    add("video", type=Path, nargs="?", metavar="VIDEO", help="may be left out with --detections and --fps")
    add("--out", type=Path, required=True, metavar="F.txt", help="the tracks, as MOTChallenge text")
    add("--animals", type=int, metavar="N", help="how many there are; lets appearance restore identities")
    add("--detections", type=Path, metavar="F", help="use these boxes (MOTChallenge text)")
    add("--fps", type=float, metavar="R", help="frame rate of the detections, where there is no video")
    add("--model", type=Path, metavar="BUNDLE", help="a detector, in place of the background model")
    add("--moving-camera", action="store_true", help="allow for camera motion; uses the general detector")
    add("--annotated", type=Path, metavar="F.mp4", help="also write the video with boxes and ids")
    add("--poses", type=Path, metavar="F.h5", help="also write a file that movement and sleap-io open")


def _track(args: argparse.Namespace) -> Result:
    from fieldstation.workflows.track import track

    return track(
        args.video,
        args.out,
        animals=args.animals,
        detections=args.detections,
        fps=args.fps,
        model=args.model,
        moving_camera=args.moving_camera,
        annotated_video=args.annotated,
        poses=args.poses,
    )
