"""The routes under /api. Their docstrings go into the OpenAPI document."""

import asyncio
from contextlib import ExitStack
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response, Security
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from starlette.background import BackgroundTask

from neotaxa.base.errors import InputError
from neotaxa.base.progress import Watcher
from neotaxa.data.dates import Period
from neotaxa.live.model import Model
from neotaxa.live.options import READING, STEERING
from neotaxa.live.outcome import Outcome
from neotaxa.live.record.queries import Order
from neotaxa.server import bodies, scratch, uploads
from neotaxa.server.bodies import Json, rows_of
from neotaxa.server.warnings import hearing
from neotaxa.server.workplace import Work

Offset = Annotated[int, Query(ge=0, le=100_000)]
Limit = Annotated[int, Query(ge=1, le=1000)]
Class = Annotated[
    str | None, Query(alias="class", description="An id or a name, emerging:N, or -1 for none.")
]
_FILE = {
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
}

# The guard checks the token. This only describes it.
router = APIRouter(prefix="/api", dependencies=[Security(HTTPBearer(auto_error=False))])


@router.get("/health")
def health(work: Work) -> Json:
    """The current snapshot, and whether a change is under way."""
    return Json({"status": "ok", "snapshot": work.model.snapshot, "busy": work.is_busy})


@router.post("/predict")
async def predict(body: bodies.Prediction, work: Work) -> Json:
    """A class for each row, with the columns of `predict --out`. Nothing is stored."""

    def answer() -> Json:
        with hearing() as heard:
            rows = rows_of(work.model.predict(body.given(), reject=body.reject))
        return Json({"rows": rows} | ({"warnings": heard} if heard else {}))

    return await asyncio.wrap_future(work.predictor.submit(answer))


@router.post("/ingest")
def ingest(body: bodies.Batch, work: Work) -> Json:
    """Find the new classes in these rows, and answer when that is done."""
    rows, options = body.given(), body.model_dump(exclude={*bodies.Rows.model_fields})
    return Json(work.changed(None, lambda model: model.ingest(rows, **options)))


@router.post("/upload", status_code=202, openapi_extra={"requestBody": _FILE})
async def upload(request: Request, work: Work, given: Annotated[bodies.Upload, Query()]) -> Json:
    """Ingest or learn a table, an image or a zip of images. `GET /api/upload` tells the end."""
    if given.use == "label" and given.dry_run:
        raise InputError("only new rows can be previewed, and no labels")
    with ExitStack() as files:
        file = await uploads.received(request, files.enter_context(scratch.folder()), given.name)

        def act(model: Model, tell: Watcher) -> Outcome:
            rows = uploads.unpacked(file)
            if given.use == "label":
                return model.label(rows, **given.options(*READING, "label_column"))
            options = given.options(*READING, *STEERING, "date_column", "stage_by", "dry_run")
            return model.ingest(rows, on_progress=tell, **options)

        return Json(vars(work.start(file, act, files)), 202)


@router.get("/upload")
async def progress(work: Work) -> Json:
    """The latest upload, whose `state` is running, done or failed; or null."""
    return Json(work.job and vars(work.job))


@router.get("/classes")
def classes(work: Work) -> Json:
    """All classes, and the emerging groups."""
    listed = rows_of(work.model.classes())
    return Json({"classes": listed, "emerging": rows_of(work.model.emerging())})


@router.get("/classes/{which:path}")
def one_class(which: str, work: Work, rows: Annotated[int, Query(ge=1, le=100)] = 5) -> Json:
    """A class's typical, doubtful and newest rows, its nearest classes and its volume."""
    return Json(work.model.show(which, rows=rows))


@router.get("/rows")
def rows(
    work: Work,
    which: Class = None,
    order: Order = "newest",
    search: str = "",
    offset: Offset = 0,
    limit: Limit = 50,
) -> Json:
    """A class's rows without repeats, or the latest of all classes."""
    found = work.model.rows(which, order=order, limit=offset + limit, search=search)
    return Json({"rows": rows_of(found[offset:])})


@router.get("/rows/{row_id}/thumbnail", response_class=Response)
def thumbnail(row_id: str, work: Work) -> Response:
    """A WebP image."""
    if (content := work.model.thumbnail(row_id)) is None:
        raise HTTPException(404, "the model has no thumbnail for that row")
    return Response(content, media_type="image/webp")


@router.get("/rows/{row_id}/image", response_class=Response)
def image(row_id: str, work: Work) -> Response:
    """The whole picture as a WebP, or its thumbnail if its file is gone."""
    if not isinstance(content := work.model.original(row_id), bytes):
        raise HTTPException(404, "the model has no image for that row")
    return Response(content, media_type="image/webp")


@router.get("/digest")
def digest(work: Work, by: Period | None = None) -> Json:
    """The classes that are new, growing, shrinking or changed in the last period."""
    return Json(work.model.digest(by))


@router.get("/suggestions")
def suggestions(work: Work, rows: Annotated[int, Query(ge=0, le=1000)] = 30) -> Json:
    """Rows to label or check, and classes to merge or split."""
    return Json({"rows": work.suggestions(rows)})


@router.get("/export", response_class=FileResponse)
def export(
    work: Work,
    labelled: Annotated[bool, Query(description="Add the rows that came with a label.")] = False,
) -> FileResponse:
    """Every ingested row with its class, as CSV."""
    with ExitStack() as files:
        table = files.enter_context(scratch.folder()) / "export.csv"
        work.model.export_to(table, labelled=labelled)
        cleaning = BackgroundTask(files.pop_all().close)
    return FileResponse(table, media_type="text/csv", filename=table.name, background=cleaning)


@router.post("/corrections/rename")
def rename(body: bodies.Rename, work: Work) -> Json:
    """Name a class. An emerging group, as `emerging:N`, becomes a class of that name."""
    return Json(work.changed(body.snapshot, lambda model: model.rename(body.which, body.name)))


@router.post("/corrections/merge")
def merge(body: bodies.Merge, work: Work) -> Json:
    """Make a class part of another."""
    return Json(work.changed(body.snapshot, lambda model: model.merge(body.which, body.into)))


@router.post("/corrections/split")
def split(body: bodies.Split, work: Work) -> Json:
    """Cut a class into parts. The largest keeps its id."""
    return Json(work.changed(body.snapshot, lambda model: model.split(body.which, body.into)))


@router.post("/corrections/discard")
def discard(body: bodies.OfClass, work: Work) -> Json:
    """Make noise of a class or an emerging group."""
    return Json(work.changed(body.snapshot, lambda model: model.discard(body.which)))


@router.post("/corrections/label")
def label(body: bodies.Labels, work: Work) -> Json:
    """Give some of the model's rows a class. A new name creates one."""
    import pandas as pd

    with work.changing(body.snapshot) as model, hearing() as heard:
        snapshot, stale = model.snapshot, _stale(model, body.rows)
        rows = [(e.row_id, e.class_name, "yes") for e in body.rows if e.row_id not in stale]
        if not rows:
            return Json({"snapshot": None, "rows": 0, "stale": stale})
        table = pd.DataFrame(rows, columns=["row_id", "class_name", "confirmed"], dtype=object)
        guarded = model.expecting(snapshot if body.snapshot is None else body.snapshot)
        outcome = guarded.label(table, repeats=body.repeats, adopt=body.adopt)
    return Json(bodies.change(outcome, heard) | {"stale": stale})


def _stale(model: Model, labels: list[bodies.Label]) -> list[str]:
    seen = model.recorded(each.row_id for each in labels if each.was is not None)
    owners = dict(zip(seen.row_id, seen.class_id, strict=True))
    names = model.classes().set_index("id").name.to_dict()
    return [
        each.row_id
        for each in labels
        if (each.was is not None and owners.get(each.row_id) != each.was)
        or (each.class_id is not None and names.get(each.class_id) != each.class_name)
    ]


@router.post("/corrections/undo")
def undo(body: bodies.Undo, work: Work) -> Json:
    """Undo the last change, or go to any snapshot that is kept."""
    with work.changing(body.snapshot) as model:
        answer: dict[str, Any] = {"snapshot": model.rollback(body.to)}
    return Json(answer)
