"""Who may send a request, and how large it may be."""

import re
import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from thalweg.api.problems import problem
from thalweg.shared.errors import TooLarge
from thalweg.shared.home import is_loopback
from thalweg.shared.settings import Settings

_PROBES = ("/healthz", "/readyz")
_UPLOADS = re.compile(r"/v1/datasets(/[^/]+/parts/.*)?", re.DOTALL)


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self.app, self.settings = app, settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in _PROBES:
            await self.app(scope, receive, send)
            return
        headers = MutableHeaders(scope=scope)
        is_upload = _UPLOADS.fullmatch(scope["path"])
        setting = "max_upload_size" if is_upload else "max_request_size"
        limit = getattr(self.settings, setting)
        too_large = TooLarge(
            "too_large",
            f"The body is over {limit.human_readable()}, the limit THALWEG_{setting.upper()}. "
            + ("Send the dataset in parts." if is_upload else "Upload the rows as a dataset."),
        )
        refusal = self._refusal(headers)
        if not refusal and int(headers.get("content-length", 0)) > limit:
            refusal = problem(too_large.status, too_large.code, too_large.message)
        if refusal:
            await refusal(scope, receive, send)
            return
        if not is_upload:
            headers["content-type"] = "application/json"  # `curl -d` calls its JSON a form
        received = 0

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise too_large
            return message

        await self.app(scope, counting, send)

    def _refusal(self, headers: Headers) -> Response | None:
        host = headers.get("host", "")
        if self.settings.token:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            expected = self.settings.token.get_secret_value().encode()
            if scheme.lower() != "bearer" or not secrets.compare_digest(token.encode("latin-1"), expected):
                message = "Send the service's token as `Authorization: Bearer ...`; the client takes THALWEG_TOKEN."
                return problem(401, "unauthorized", message, {"WWW-Authenticate": "Bearer"})
            return None
        # Without a token, these two keep a web page from driving the service through its user's browser.
        try:
            is_local = is_loopback(urlsplit(f"//{host}").hostname or "")
        except ValueError:
            is_local = False
        if not is_local:
            return problem(403, "foreign_host", "Without THALWEG_TOKEN, the service answers only as localhost.")
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return problem(403, "foreign_origin", "The service takes no requests from other sites' pages.")
        return None
