"""The review page's routes. They only read; its script sends every change to the API."""

from pathlib import Path
from typing import Annotated, Any, Literal

import jinja2
from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse

from neotaxa.base.errors import InputError
from neotaxa.live.record.queries import Order
from neotaxa.live.views.digest import HEADINGS
from neotaxa.live.views.timeline import INPUT
from neotaxa.server.api import Offset
from neotaxa.server.bodies import Json, rows_of
from neotaxa.server.guard import MOST_UPLOAD, is_api, signed
from neotaxa.server.workplace import Work, Workplace

_PAGE = 50
_CARDS = 12
_EXAMPLES = 4
_TEMPLATES = jinja2.Environment(
    loader=jinja2.ChoiceLoader([*map(jinja2.PackageLoader, ("neotaxa.server", "neotaxa.report"))]),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)
_TEMPLATES.filters |= {"count": "{:,}".format, "percent": "{:.0%}".format, "signed": signed}
_STATIC = {file.name: file for file in Path(__file__).with_name("static").iterdir()}
# Not from `mimetypes`, which on Windows believes the registry.
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_SORTS = {
    "newest": lambda each: -each["id"],
    "largest": lambda each: -each["count"],
    "name": lambda each: each["name"].casefold(),
}

router = APIRouter(include_in_schema=False)


@router.get("/")
def review(work: Work) -> Response:
    model, status = work.model, work.model.standing()
    digest = model.digest()
    ids = [row_id for each in digest["trends"] for row_id in each["example_ids"]]
    recorded = {row["row_id"]: row for row in rows_of(model.recorded(ids))}
    examples: dict[object, list[dict[str, Any]]] = {
        each["class_id"]: [recorded[e] for e in each["example_ids"] if e in recorded]
        for each in digest["trends"]
    }
    # A class needs attention until someone has named it.
    made = {e["stage"] for e in status["stages"] if e["command"] in ("ingest", "split")}
    unnamed = [c for c in status["classes"][::-1] if c["born"] in made and not c["is_renamed"]]
    rest = [each for each in unnamed if each["id"] not in examples]
    groups = [f"emerging:{rank}" for rank in range(1, len(status["emerging"]) + 1)]
    for which in (*(each["id"] for each in rest[:_CARDS]), *groups):
        examples[which] = rows_of(model.rows(which, order="typical", limit=_EXAMPLES))
    ingested = [stage for stage in status["stages"] if stage["command"] == "ingest"]
    values = {"digest": digest, "headings": HEADINGS, "examples": examples, "cards": _CARDS}
    values |= {"unnamed": [each["id"] for each in unnamed], "rest": rest}
    values |= {"unplaced": model.show(-1, rows=0, by=INPUT)["count"]}
    return _page("review", work, status, last=ingested[-1] if ingested else None, **values)


@router.get("/preview")
def preview(work: Work) -> Response:
    """The part of the Data page that shows the last dry run."""
    if not (work.job and work.job.result and "digest" in work.job.result):
        raise HTTPException(404, "no upload has been previewed")
    return HTMLResponse(_rendered("preview", **work.job.result, headings=HEADINGS))


@router.get("/suggestions")
def suggestions(
    work: Work, part: bool = False, keep: Annotated[str, Query(max_length=8000)] = ""
) -> Response:
    """With `part`, as the front page fetches it, since that would otherwise wait for it.

    keep: rows that have an unsaved answer, and are shown even if they are no longer suggested.
    """
    status, found, problem = work.model.standing(), list[dict[str, Any]](), ""
    try:
        found = work.suggestions(30)
    except InputError as error:
        problem = str(error)
    rows = [each for each in found if each["kind"] in ("label", "check")]
    changed = {each["class_id"] for each in work.model.digest()["trends"] if each["remedy"]}
    hints = [e for e in found[len(rows) :] if e["kind"] == "merge" or e["class_id"] not in changed]
    listed = {each["row_id"] for each in rows}
    kept = rows_of(
        work.model.recorded(e for e in dict.fromkeys(keep.split(",")) if e not in listed)
    )
    for row in kept:
        row |= {"first_choice": row["class_name"], "second_choice": row["runner_up_name"]}
        row["reason"] = "your answer is not saved yet"
    values = {"rows": kept + rows, "hints": hints, "problem": problem}
    return _page("hints" if part else "suggestions", work, status, **values)


@router.get("/classes")
def classes(
    work: Work,
    search: str = "",
    sort: Literal["newest", "largest", "name"] = "newest",
    offset: Offset = 0,
) -> Response:
    status, words = work.model.standing(), search.casefold().split()
    found = [
        each
        for each in sorted(status["classes"], key=_SORTS[sort])
        if all(w in f"{each['id']} {each['name']} {each['terms']}".casefold() for w in words)
    ]
    query = {"search": search, "sort": sort}
    return _page("classes", work, status, total=len(found), **_paged(found, offset, query))


@router.get("/classes/{which}")
def one_class(
    which: str, work: Work, order: Order = "typical", search: str = "", offset: Offset = 0
) -> Response:
    model, status = work.model, work.model.standing()
    key = int(which) if which.removeprefix("-").isdecimal() and len(which) < 19 else which
    shown = model.show(key, rows=1, by=INPUT)
    return _class_page(work, status, key, shown, {"order": order, "search": search}, offset)


@router.get("/groups/{row_id}")
def group(
    row_id: str, work: Work, order: Order = "typical", search: str = "", offset: Offset = 0
) -> Response:
    """The emerging group that has this row. Its rank may soon be another's."""
    model, status = work.model, work.model.standing()
    for which in (f"emerging:{rank}" for rank in range(1, len(status["emerging"]) + 1)):
        if row_id in {*model.rows(which).row_id}:
            shown, query = model.show(which, rows=1, by=INPUT), {"order": order, "search": search}
            return _class_page(work, status, which, shown, query, offset)
    raise HTTPException(404, "this group is gone: its rows have been moved, named or discarded")


def _class_page(
    work: Workplace,
    status: dict[str, Any],
    key: int | str,
    shown: dict[str, Any],
    query: dict[str, str],
    offset: int,
) -> Response:
    rows = rows_of(work.model.rows(key, limit=offset + _PAGE + 1, **query))
    which = key if shown["id"] is None else f"id:{shown['id']}"
    return _page("class", work, status, shown=shown, which=which, **_paged(rows, offset, query))


@router.get("/rows")
def rows(work: Work, search: Annotated[str, Query()] = "", offset: Offset = 0) -> Response:
    status = work.model.standing()
    found = rows_of(work.model.rows(limit=offset + _PAGE + 1, search=search))
    return _page("rows", work, status, **_paged(found, offset, {"search": search}))


@router.get("/rows/{row_id}")
def one_row(row_id: str, work: Work) -> Response:
    status, found = work.model.standing(), rows_of(work.model.recorded([row_id]))
    if not found:
        raise HTTPException(404, "the model no longer has this row")
    text = "" if found[0]["is_image"] else work.model.original(row_id)
    return _page("row", work, status, row=found[0], text=text)


@router.get("/data")
def data(work: Work) -> Response:
    return _page("data", work, work.model.standing(), most_upload=MOST_UPLOAD)


@router.get("/history")
def history(work: Work) -> Response:
    return _page("history", work, work.model.standing())


@router.get("/look.css")
def look() -> Response:
    return Response(_TEMPLATES.get_template("look.css").render(), media_type="text/css")


@router.get("/static/{name}")
def static(name: str) -> Response:
    if (file := _STATIC.get(name)) is None:
        raise HTTPException(404)
    return Response(file.read_bytes(), media_type=_TYPES[file.suffix])


def failure(request: Request, status: int, message: str) -> Response:
    """As JSON under /api, and as a page elsewhere."""
    if is_api(request):
        return Json({"detail": message}, status)
    return HTMLResponse(_rendered("failure", code=status, message=message), status)


def _paged(found: list[Any], offset: int, query: dict[str, str]) -> dict[str, Any]:
    earlier = query | {"offset": max(offset - _PAGE, 0)} if offset else None
    later = query | {"offset": offset + _PAGE} if found[offset + _PAGE :] else None
    return {"found": found[offset:][:_PAGE], "query": query, "earlier": earlier, "later": later}


def _page(name: str, work: Workplace, status: dict[str, Any], **values: Any) -> Response:
    """`status` was read first, so that a page is never older than the snapshot it names."""
    kept = {each["snapshot"]: each for each in status["snapshots"]}
    current = kept[status["snapshot"]]
    values |= {
        "page": name,
        "model": work.model.folder.resolve().name,
        "status": status,
        "names": {each["id"]: each["name"] for each in status["classes"]},
        "origins": {each["stage"]: each["origin"] for each in status["stages"]},
        "undoes": current["action"] if current["parent"] in kept else None,
        "job": work.job,
    }
    return HTMLResponse(_rendered(name, **values))


def _rendered(name: str, **values: Any) -> bytes:
    return _TEMPLATES.get_template(f"{name}.html").render(values).encode(errors="replace")
