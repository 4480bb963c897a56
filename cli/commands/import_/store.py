import argparse
from pathlib import Path

from fieldstation.cli.main import Commands, Result, add_command


def register(commands: Commands) -> None:
    parser = add_command(commands, "store", "Add a device's store that was carried home.", _import)
    parser.add_argument("path", type=Path, help="the folder that holds device.sqlite")
    parser.add_argument("--out", type=Path, required=True, metavar="STATION", help="the station to add it to")
    parser.add_argument("--device", help="the device's name, if the store does not say")


def _import(args: argparse.Namespace) -> Result:
    from fieldstation.workflows.carry import import_device_store

    return {"new_entries": import_device_store(args.path, args.out, args.device)}
