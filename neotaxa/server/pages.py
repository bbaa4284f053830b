"""The review page's routes. They only read; its script sends every change to the API."""

from pathlib import Path
from typing import Annotated, Any, Literal

import jinja2
from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse

from neotaxa.base.errors import InputError
from neotaxa.live.record.queries import Order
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
    model, status = work.model, work.model.status()
    # A class needs attention until someone has named, split or added to it.
    fresh = [c for c in status["classes"][::-1] if c["discovered"] and len(c["history"]) == 1]
    ingested = [stage for stage in status["stages"] if stage["command"] == "ingest"]
    groups = [f"emerging:{rank}" for rank in range(1, len(status["emerging"][:_CARDS]) + 1)]
    examples = {
        which: rows_of(model.rows(which, order="typical", limit=_EXAMPLES))
        for which in (*(each["id"] for each in fresh[:_CARDS]), *groups)
    }
    growing = [each for each in rows_of(model.trends()) if each["kind"] == "growing"]
    values = {"fresh": fresh, "cards": _CARDS, "examples": examples, "growing": growing[:_CARDS]}
    return _page("review", work, status, last=ingested[-1] if ingested else None, **values)


@router.get("/suggestions")
def suggestions(work: Work, part: bool = False) -> Response:
    """With `part`, as the front page fetches it, since that would otherwise wait for it."""
    status, found, problem = work.model.status(), list[dict[str, Any]](), ""
    try:
        found = work.suggestions(30)
    except InputError as error:
        problem = str(error)
    rows = [each for each in found if each["kind"] in ("label", "check")]
    values = {"rows": rows, "hints": found[len(rows) :], "problem": problem}
    return _page("hints" if part else "suggestions", work, status, **values)


@router.get("/classes")
def classes(
    work: Work,
    search: str = "",
    sort: Literal["newest", "largest", "name"] = "newest",
    offset: Offset = 0,
) -> Response:
    status, words = work.model.status(), search.casefold().split()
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
    model, status = work.model, work.model.status()
    key = int(which) if which.removeprefix("-").isdecimal() and len(which) < 19 else which
    shown = model.show(key, rows=1)
    rows = rows_of(model.rows(key, order=order, limit=offset + _PAGE + 1, search=search))
    paged = _paged(rows, offset, {"order": order, "search": search})
    which = which if shown["id"] is None else f"id:{shown['id']}"
    return _page("class", work, status, shown=shown, which=which, **paged)


@router.get("/rows")
def rows(work: Work, search: Annotated[str, Query()] = "", offset: Offset = 0) -> Response:
    status = work.model.status()
    found = rows_of(work.model.rows(limit=offset + _PAGE + 1, search=search))
    return _page("rows", work, status, **_paged(found, offset, {"search": search}))


@router.get("/data")
def data(work: Work) -> Response:
    return _page("data", work, work.model.status(), most_upload=MOST_UPLOAD)


@router.get("/history")
def history(work: Work) -> Response:
    return _page("history", work, work.model.status())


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
        "undoes": current["action"] if current["parent"] in kept else None,
        "job": work.job,
    }
    return HTMLResponse(_rendered(name, **values))


def _rendered(name: str, **values: Any) -> bytes:
    return _TEMPLATES.get_template(f"{name}.html").render(values).encode(errors="replace")
