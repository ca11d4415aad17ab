"""The server's addresses. All lie under its token, and none takes the name of a file to read."""

import secrets
from pathlib import Path
from threading import Lock
from typing import Any

from flask import Blueprint, Flask, Response, abort, jsonify, request
from jinja2.utils import htmlsafe_json_dumps
from werkzeug.exceptions import HTTPException

from histoquorum.errors import InputError
from histoquorum.report.viewer.case_files import as_script
from histoquorum.report.viewer.index import FOLDER, INDEX, RunIndex, ViewedCase
from histoquorum.report.viewer.page import CURRENT
from histoquorum.report.viewer.sheets import MAX_LEVEL, TileBox
from histoquorum.reviewing.ledger import Change, ConflictError, Ledger
from histoquorum.reviewing.tiles import ServedRun

_SLOT = b'<script type="application/json" id="server">%s</script>'
_MAX_REQUEST_BYTES = 2**20
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",  # the page has the rest of its policy
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Site:
    """A folder's latest run, for as long as that is a run of the same study."""

    def __init__(self, folder: Path, decisions: Path | None, images: Path | None) -> None:
        self.folder, self._images, self._turn = folder, images, Lock()
        index = RunIndex.read(folder)
        self._run, self._written = ServedRun(folder, index, images), 0
        if decisions and index.raters is None:
            raise InputError(
                f"{folder} is no run of `fuse` or `audit`, so it takes no --decisions."
            )
        self.ledger = None if index.raters is None else Ledger.open(folder, index, decisions)

    @property
    def run(self) -> ServedRun:
        with self._turn:
            if (written := (self.folder / INDEX).stat().st_mtime_ns) != self._written:
                old, new = self._run.index, RunIndex.read(self.folder)
                if not {c.mark for c in old.cases} & {c.mark for c in new.cases}:
                    abort(410, "The folder now holds another study. Start `review` again.")
                self._run.close()
                self._run, self._written = ServedRun(self.folder, new, self._images), written
            return self._run

    def case(self, run_id: str, position: int) -> tuple[ServedRun, ViewedCase]:
        if (run := self.run).index.run != run_id:
            abort(410, "A later run has replaced this one. Reload the page.")
        return run, _item(run.index.cases, position)

    def close(self) -> None:
        self._run.close()


def make_app(site: Site, token: str, reviewer: str) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.config.update(
        TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=_MAX_REQUEST_BYTES
    )
    app.register_blueprint(_routes(site, reviewer), url_prefix=f"/{token}")

    @app.before_request
    def admit() -> None:
        own = f"http://{request.host}"  # which refuses any other host
        if not secrets.compare_digest(request.path.split("/")[1].encode(), token.encode()):
            abort(403, "Open the whole address that `histoquorum review` printed.")
        # A link may be followed from another site, such as a notebook, but nothing else may.
        followed = request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document"
        here = request.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
        if request.headers.get("Origin", own) != own or not (here or followed):
            abort(403, "Other sites may not use this server.")

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    def explain(error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return Response(error.description, error.code, mimetype="text/plain")
        status = 409 if isinstance(error, ConflictError) else 422
        return Response(str(error).encode(errors="replace"), status, mimetype="text/plain")

    for kind in (HTTPException, InputError, OSError):
        app.register_error_handler(kind, explain)
    return app


def _routes(site: Site, reviewer: str) -> Blueprint:
    routes = Blueprint("review", __name__)
    tile = "<int:level>/<int:row>/<int:column>"

    @routes.get("/")
    def page() -> Response:
        index, ledger = site.run.index, site.ledger
        about = ledger and {"file": str(ledger.path), "rows": ledger.rows(index)}
        given = htmlsafe_json_dumps({"reviewer": reviewer, **(about or {})}).encode()
        html = (site.folder / "report.html").read_bytes().replace(_SLOT % b"null", _SLOT % given)
        return Response(html, mimetype="text/html")

    @routes.get(f"/{CURRENT}")
    def current() -> Response:
        return Response(as_script(site.run.index.run), mimetype="text/javascript")

    @routes.get(f"/{FOLDER}/<name>")
    def case_file(name: str) -> Response:
        for case in site.run.index.cases:
            for own, kind in ((case.maps, "text/javascript"), (case.tissue, "image/jpeg")):
                if own == name:
                    return Response((site.folder / FOLDER / own).read_bytes(), mimetype=kind)
        abort(404)

    @routes.get("/cases/<run_id>/<int:position>/script")
    def script(run_id: str, position: int) -> Response:
        run, case = site.case(run_id, position)
        try:
            return Response(run.script(case), mimetype="text/javascript")
        except InputError as error:  # a page cannot read why a script failed to load
            return Response(as_script({"fault": str(error)}), mimetype="text/javascript")

    @routes.get(f"/cases/<run_id>/<int:position>/tissue/{tile}")
    def tissue(run_id: str, position: int, **place: int) -> Response:
        run, case = site.case(run_id, position)
        picture = run.tissue(case.original or abort(404), _box(case, **place))
        return Response(picture, mimetype="image/jpeg")

    @routes.get(f"/cases/<run_id>/<int:position>/<int:sheet>/{tile}")
    def maps(run_id: str, position: int, sheet: int, **place: int) -> Response:
        run, case = site.case(run_id, position)
        return jsonify(run.maps(_item(case.sources, sheet), _box(case, **place)))

    @routes.route("/decisions", methods=["GET", "POST"])
    def decisions() -> Response:
        ledger, index = site.ledger or abort(404), site.run.index
        if request.method == "POST":
            return jsonify(ledger.apply(index, Change.from_json(request.get_json())))
        return jsonify(ledger.rows(index))

    return routes


def _item(items: Any, position: int) -> Any:
    return (items[position] if position < len(items) else None) or abort(404)


def _box(case: ViewedCase, level: int, row: int, column: int) -> TileBox:
    if level > MAX_LEVEL or min((box := TileBox.at(case.shape, level, row, column)).grid) < 1:
        abort(404)
    return box
