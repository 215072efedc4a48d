"""The HTTP routes."""

import json
import re
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sorl_data import __version__
from sorl_data.errors import RetryableError
from sorl_data.server.batching import Batches
from sorl_data.server.books import Books
from sorl_data.server.guard import Guard
from sorl_data.server.messages import (
    Answer,
    BatchAnswer,
    BatchRequest,
    DecisionRequest,
    Health,
    Refusal,
    ShadingAnswer,
)
from sorl_data.server.metrics import TIMED_ROUTES
from sorl_data.server.parts import parts_of
from sorl_data.server.service import Service, outcome_of
from sorl_data.server.turns import Turns
from sorl_data.serving import RequestError
from sorl_data.settings.serving import ServingSettings

if TYPE_CHECKING:  # The light wheel has no workspace.
    from sorl_data.workspace import Workspace

_PROBLEMS_SHOWN = 5
_SEND_JSON = "Send JSON, with `Content-Type: application/json`."

Record = Annotated[bool, Query(description="False for a what-if that no bidder will act on.")]


def create_app(
    workspace: "Workspace | None",
    folder: str | Path | None = None,
    token: str | None = None,
    *,
    records: str | Path | None = None,
    settings: ServingSettings | None = None,
) -> FastAPI:
    """Builds the server as an ASGI app, for a program that runs it itself.

    Args:
        workspace: The workspace whose registry is followed. It may be None if `folder` and
            `records` are given.
        folder: The path or URL of a serving folder or export, to follow in place of the registry.
        token: The bearer token that clients must send. Without one, only requests addressed to
            loopback are answered.
        records: The folder or URL for decision records. Default: the workspace's inbox.
        settings: Default: the workspace's `[serving]` table.

    Returns:
        The app. It follows promotions and rollbacks while its lifespan runs.

    Raises:
        SorlError: There is nothing to serve, or the champion is damaged.
    """
    parts = parts_of(workspace, folder, records, settings)
    return app_of(Service(*parts), token, parts.books.running)


def app_of(
    service: Service, token: str | None, beside: Callable[[], AbstractContextManager[None]]
) -> FastAPI:
    """The app of a service. Its lifespan runs within `beside()`."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with beside(), service.following():
            yield

    turns = Turns()
    batches = Batches(service, turns)
    app = FastAPI(title="sorl-data", version=__version__, lifespan=lifespan, redoc_url=None)
    app.add_middleware(Guard, token=token, max_body_mb=service.settings.max_body_mb)
    app.add_middleware(_Timed, books=service.books)
    for kind in (RequestValidationError, RequestError, RetryableError):
        app.add_exception_handler(kind, _refuse)
    # The guard checks the token. This only tells OpenAPI of it.
    secured = [Depends(HTTPBearer(auto_error=False))] if token else []
    refusals: dict[int | str, Any] = {status: {"model": Refusal} for status in (413, 422, 503)}

    @app.post("/decide", dependencies=secured, responses=refusals)
    async def decide(request: DecisionRequest, record: Record = True) -> Answer:
        """The multiplier for one campaign's next step."""
        with turns.ahead():
            outcome = outcome_of(service.rollout, [request], record)
            await service.record(outcome.lines, outcome.counted)
        return outcome.answers[0]

    @app.post(
        "/decide_many",
        dependencies=secured,
        responses=refusals,
        response_model=BatchAnswer,
        openapi_extra=_batch_schema(),
    )
    async def decide_many(request: Request, record: Record = True) -> Response:
        """Decisions in the order of the requests. One bad request refuses them all."""
        if not _is_json(request):
            raise HTTPException(415, _SEND_JSON)
        return await batches.answer(request.stream(), record)

    @app.get("/shading", dependencies=secured, responses={404: {"model": Refusal}})
    def shading(policy_id: str, campaign_id: str) -> ShadingAnswer:
        """The table to shade first-price bids by, where an answer says `shaded`."""
        if (table := service.shading(policy_id, campaign_id)) is None:
            raise HTTPException(404, "No live policy of that id shades that campaign's bids.")
        return table

    @app.get("/health")
    async def health() -> Health:
        """The live policies, and what is wrong if anything is."""
        return await service.health()

    @app.get("/metrics", dependencies=secured, response_class=Response)
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(await service.metrics(), media_type=CONTENT_TYPE_LATEST)

    return app


def _batch_schema() -> dict[str, Any]:
    """For OpenAPI, since the route reads its body itself."""
    schema = BatchRequest.model_json_schema(ref_template="#/components/schemas/{model}")
    del schema["$defs"]  # /decide has put them there.
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def _is_json(request: Request) -> bool:
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    return re.fullmatch(r"application/(.+\+)?json", kind) is not None


class _Timed:
    def __init__(self, app: ASGIApp, books: Books) -> None:
        self._app, self._books = app, books

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") not in TIMED_ROUTES:
            return await self._app(scope, receive, send)
        started, status = perf_counter(), 500

        async def note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await self._app(scope, receive, note_status)
        finally:
            await self._books.count_request(scope["path"], status, perf_counter() - started)


async def _refuse(request: Request, error: Exception) -> Response:
    """One line of text. FastAPI's own answer repeats the input, and fails on a NaN."""
    status, detail = 503 if isinstance(error, RetryableError) else 422, str(error)
    if isinstance(error, RequestValidationError):
        detail = "; ".join(map(_describe, error.errors()[:_PROBLEMS_SHOWN]))
        if not _is_json(request):
            status, detail = 415, _SEND_JSON
    return Response(json.dumps({"detail": detail}), status, media_type="application/json")


def _describe(problem: dict[str, Any]) -> str:
    if problem["type"] == "json_invalid":
        return f"The body is not valid JSON, at character {problem['loc'][-1]}."
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"][1:])
    place = "".join(parts).lstrip(".")[:100] or "body"
    return f"{place}: {problem['msg'].removeprefix('Value error, ')}"
