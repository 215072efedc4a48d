"""The HTTP routes."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from sorl_data import __version__
from sorl_data.errors import RetryableError, SorlError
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
from sorl_data.server.metrics import Timed
from sorl_data.server.service import Service
from sorl_data.serving import RequestError
from sorl_data.serving.following import FolderSource, Source
from sorl_data.settings.serving import ServingSettings
from sorl_data.storage.locations import Url, locate

if TYPE_CHECKING:  # The light wheel has no workspace.
    from sorl_data.workspace import Workspace

_PROBLEMS_SHOWN = 5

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
    settings = settings or (workspace.settings.serving if workspace else ServingSettings())
    service = Service(_source(workspace, folder), _records_folder(workspace, records), settings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with service.running():
            yield

    app = FastAPI(title="sorl-data", version=__version__, lifespan=lifespan, redoc_url=None)
    app.add_middleware(Guard, token=token, max_body_mb=settings.max_body_mb)
    app.add_middleware(Timed, metrics=service.metrics)
    for kind in (RequestValidationError, RequestError, RetryableError):
        app.add_exception_handler(kind, _refuse)
    # The guard checks the token. This only tells OpenAPI of it.
    secured = [Depends(HTTPBearer(auto_error=False))] if token else []
    refusals: dict[int | str, Any] = {status: {"model": Refusal} for status in (413, 422, 503)}

    @app.post("/decide", dependencies=secured, responses=refusals)
    async def decide(request: DecisionRequest, record: Record = True) -> Answer:
        """The multiplier for one campaign's next step."""
        return service.decide([request], record)[0]

    @app.post("/decide_many", dependencies=secured, responses=refusals)
    def decide_many(batch: BatchRequest, record: Record = True) -> BatchAnswer:
        """Decisions in the order of the requests. One bad request refuses them all."""
        if len(batch.requests) > settings.max_batch:
            raise HTTPException(413, f"A batch may hold {settings.max_batch} requests.")
        return BatchAnswer(decisions=service.decide(batch.requests, record))

    @app.get("/shading", dependencies=secured, responses={404: {"model": Refusal}})
    def shading(policy_id: str, campaign_id: str) -> ShadingAnswer:
        """The table to shade first-price bids by, where an answer says `shaded`."""
        if (table := service.shading(policy_id, campaign_id)) is None:
            raise HTTPException(404, "No live policy of that id shades that campaign's bids.")
        return table

    @app.get("/health")
    async def health() -> Health:
        """The live policies, and what is wrong if anything is."""
        return service.health()

    @app.get("/metrics", dependencies=secured, response_class=Response)
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app


def _source(workspace: "Workspace | None", folder: str | Path | None) -> Source:
    if folder:
        return FolderSource(_absolute(locate(folder, "The serving folder")))
    if workspace is None:
        raise SorlError("Without a workspace, the server needs a folder to follow.")
    from sorl_data.server.registry_source import RegistrySource

    return RegistrySource(workspace)


def _records_folder(workspace: "Workspace | None", records: str | Path | None) -> Path | Url:
    if records:
        return _absolute(locate(records, "The records folder"))
    if workspace is None:
        raise SorlError("Without a workspace, the server needs a folder for its records.")
    return workspace.place_of(workspace.decisions_inbox)


def _absolute(place: Path | Url) -> Path | Url:
    return place if isinstance(place, Url) else place.absolute()


async def _refuse(request: Request, error: Exception) -> Response:
    """One line of text. FastAPI's own answer repeats the input, and fails on a NaN."""
    status, detail = 503 if isinstance(error, RetryableError) else 422, str(error)
    if isinstance(error, RequestValidationError):
        detail = "; ".join(map(_describe, error.errors()[:_PROBLEMS_SHOWN]))
        if "json" not in request.headers.get("content-type", "").lower():
            status, detail = 415, "Send JSON, with `Content-Type: application/json`."
    return Response(json.dumps({"detail": detail}), status, media_type="application/json")


def _describe(problem: dict[str, Any]) -> str:
    if problem["type"] == "json_invalid":
        return f"The body is not valid JSON, at character {problem['loc'][-1]}."
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"][1:])
    place = "".join(parts).lstrip(".")[:100] or "body"
    return f"{place}: {problem['msg'].removeprefix('Value error, ')}"
