"""Serves the dashboard's files. It gets all that it shows from the public API."""

import os
from importlib.resources import files
from pathlib import Path

from fastapi import FastAPI, Request, Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

_HEADERS = {
    # Plotly styles its elements inline. No script may be inline or evaluated, and nothing comes from another host.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # kept, but checked, so that an upgrade never mixes old modules with new
}


class _Files(StaticFiles):
    def file_response(
        self, full_path: str | os.PathLike[str], stat_result: os.stat_result, scope: Scope, status_code: int = 200
    ) -> Response:
        response = super().file_response(full_path, stat_result, scope, status_code)
        response.headers.update(_HEADERS)
        return response


def install(app: FastAPI) -> None:
    own = _Files(directory=Path(__file__).parent / "static")
    plotly = _Files(directory=str(files("plotly") / "package_data"))

    @app.get("/", include_in_schema=False)
    async def dashboard(request: Request) -> Response:
        return await own.get_response("index.html", request.scope)

    @app.get("/static/plotly.min.js", include_in_schema=False)
    async def plotting_library(request: Request) -> Response:
        return await plotly.get_response("plotly.min.js", request.scope)

    app.mount("/static", own, name="dashboard_file")
