"""The labelling page's routes. A set is a labelling workspace, with its keypoints as COCO beside it."""

import json
import threading
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Response
from pydantic import Field

from fieldstation.core.errors import InputError
from fieldstation.core.files import write_atomically
from fieldstation.core.formats.yolo import read_class_names
from fieldstation.core.photos import read_photo
from fieldstation.models.bundle import MANIFEST
from fieldstation.models.pose.skeleton import skeleton_of
from fieldstation.server.acts import Conflict
from fieldstation.server.web.api.uploads import SET_ABOUT, SETS, Upload, upload_folder
from fieldstation.server.web.cards import picture
from fieldstation.server.web.jobs import queue_job
from fieldstation.server.web.site import Body, Json, Name, Reviewer, Visit

router = APIRouter(tags=["labelling"])

WORKSPACE, KEYPOINTS = "boxes", "keypoints.json"
Task = Literal["detector", "classifier", "pose"]
TASKS: tuple[Task, ...] = ("detector", "classifier", "pose")
Count = Annotated[int, Field(ge=1, le=500)]
_saving = threading.Lock()


class NewSet(Upload):
    """`parts` are the keypoints' names, the body's front first and its back last."""

    name: Name
    scene: Literal["trap", "arena", "air"] = "trap"
    count: Count = 40
    parts: Annotated[list[Name], Field(max_length=40)] = []


class More(Body):
    count: Count = 40


class Animal(Body):
    name: Name
    box: tuple[float, float, float, float]
    keypoints: list[tuple[float, float] | None] = []


class Answer(Body):
    animals: Annotated[list[Animal], Field(max_length=2000)]


class Training(Body):
    task: Task
    minutes: Annotated[float, Field(ge=0.05, le=1440)] = 10


def _set(visit: Visit, name: str) -> tuple[Path, Json]:
    folder = visit.folder(SETS, SET_ABOUT, name)
    return folder, json.loads((folder / SET_ABOUT).read_bytes())


def _pictures(folder: Path, stage: str) -> dict[str, Path]:
    return {path.name: path for path in sorted((folder / WORKSPACE / stage / "images").glob("*.jpg"))}


def _model(folder: Path, task: Task) -> Path | None:
    return folder / task if (folder / task / MANIFEST).exists() else None


@router.get("/labelling")
def sets(visit: Reviewer) -> Json:
    """The station's labelling sets."""
    return {"sets": [_outline(folder) for folder in visit.folders(SETS, SET_ABOUT)]}


def _outline(folder: Path) -> Json:
    counts = {stage: len(_pictures(folder, stage)) for stage in ("pending", "checked")}
    return {"name": folder.name, **counts, "models": [task for task in TASKS if _model(folder, task)]}


@router.post("/labelling")
def new_set(visit: Reviewer, given: NewSet) -> Json:
    """Start the job that picks the most useful pictures of an upload, and pre-labels them."""
    upload_folder(visit, given.upload)
    if len(given.parts) == 1 or len({part.casefold() for part in given.parts}) < len(given.parts):
        raise InputError("Give no keypoints, or at least two, each with a name of its own.")
    if given.parts:
        skeleton_of(given.parts, (), given.parts[0], given.parts[-1])
    folder = visit.new_folder(SETS, given.name)
    write_atomically(folder / SET_ABOUT, given.model_dump_json(exclude={"name", "count"}).encode())
    return pick_more(visit, folder.name, More(count=given.count))


@router.post("/labelling/{name}/more")
def pick_more(visit: Reviewer, name: str, given: More) -> Json:
    """Start the job that picks more pictures, pre-labelled by the set's own detector if it has one."""
    folder, about = _set(visit, name)
    media, model = upload_folder(visit, about["upload"]), _model(folder, "detector")
    options = {"count": given.count, "scene": about["scene"]}
    return queue_job(visit, "pick", name, media=media, out=folder / WORKSPACE, model_path=model, **options)


@router.get("/labelling/{name}")
def one_set(visit: Reviewer, name: str) -> Json:
    """A set's pending pictures, classes and keypoint names, and the models trained on it."""
    folder, about = _set(visit, name)
    pending = folder / WORKSPACE / "pending"
    return {
        "pending": list(_pictures(folder, "pending")),
        "checked": len(_pictures(folder, "checked")),
        "classes": list(read_class_names(pending).values()) if pending.is_dir() else [],
        "parts": about["parts"],
        "models": {task: str(path.absolute()) for task in TASKS if (path := _model(folder, task))},
    }


@router.get("/labelling/{name}/pictures/{image}/jpeg", response_class=Response)
def picture_file(visit: Reviewer, name: str, image: str) -> Response:
    """One picture of a set."""
    folder, _ = _set(visit, name)
    if (path := (_pictures(folder, "checked") | _pictures(folder, "pending")).get(image)) is None:
        raise HTTPException(404, f"This set has no picture '{image}'.")
    return picture(read_photo(path))


@router.get("/labelling/{name}/pictures/{image}")
def guesses(visit: Reviewer, name: str, image: str) -> Json:
    """A pending picture's size and the models' guesses. Keypoints are guessed once there is a pose model."""
    from fieldstation.workflows.labelling import pending_pictures

    folder, about = _set(visit, name)
    found = next((one for one in pending_pictures(folder / WORKSPACE) if one.path.name == image), None)
    if found is None:
        raise Conflict("Someone has just checked this picture.")
    boxes = [list(asdict(box).values())[1:] for box in found.boxes]
    keypoints: list[list[list[float] | None]] = [[None] * len(about["parts"]) for _ in boxes]
    if boxes and (model := _model(folder, "pose")):
        from fieldstation.models.bundle import open_bundle
        from fieldstation.models.pose.estimator import PoseEstimator

        estimator, pixels = PoseEstimator(open_bundle(model, "pose"), threads=1), read_photo(found.path)
        keypoints = [estimator.estimate(pixels, box).keypoints.tolist() for box in boxes]
    animals = zip(found.boxes, boxes, keypoints, strict=True)
    return {
        "width": found.width,
        "height": found.height,
        "animals": [{"name": one.name, "box": box, "keypoints": points} for one, box, points in animals],
    }


@router.post("/labelling/{name}/pictures/{image}")
def correct(visit: Reviewer, name: str, image: str, given: Answer) -> Json:
    """Accept a pending picture with these boxes, classes and keypoints. The first answer stands."""
    from fieldstation.workflows.labelling import LabelledBox, correct_picture

    folder, about = _set(visit, name)
    if any(len(animal.keypoints) not in (0, len(about["parts"])) for animal in given.animals):
        raise InputError(f"Give each animal {len(about['parts'])} keypoints, null for those that are hidden.")
    with _saving:
        if image not in _pictures(folder, "pending"):
            raise Conflict("Someone has just checked this picture. Their answer stands.")
        correct_picture(folder / WORKSPACE, image, [LabelledBox(one.name, *one.box) for one in given.animals])
        if marked := [animal for animal in given.animals if any(animal.keypoints)]:
            _add_keypoints(folder / KEYPOINTS, about["parts"], image, marked)
    return one_set(visit, name)


def _add_keypoints(path: Path, parts: list[str], image: str, animals: list[Animal]) -> None:
    category = {"id": 1, "name": "animal", "keypoints": parts, "skeleton": []}
    coco = (
        json.loads(path.read_bytes())
        if path.exists()
        else {"images": [], "annotations": [], "categories": [category]}
    )
    coco["images"].append({"id": len(coco["images"]) + 1, "file_name": f"{WORKSPACE}/checked/images/{image}"})
    for animal in animals:
        left, top, right, bottom = animal.box
        coco["annotations"].append(
            {
                "id": len(coco["annotations"]) + 1,
                "image_id": len(coco["images"]),
                "category_id": 1,
                "bbox": [left, top, right - left, bottom - top],
                "keypoints": [
                    value for point in animal.keypoints for value in ((*point, 2) if point else (0, 0, 0))
                ],
            }
        )
    write_atomically(path, json.dumps(coco).encode())


@router.post("/labelling/{name}/train")
def train(visit: Reviewer, name: str, given: Training) -> Json:
    """Start the job that trains a site model on the checked pictures. Its result has the held-out score."""
    folder, about = _set(visit, name)
    data = folder / (KEYPOINTS if given.task == "pose" else WORKSPACE)
    if not (_pictures(folder, "checked") and data.exists()):
        raise InputError(
            "Mark some keypoints first." if given.task == "pose" else "Check some pictures first."
        )
    options = given.model_dump() | {"parts": about["parts"]}
    return queue_job(visit, "train", name, data=data, out=folder / given.task, **options)
