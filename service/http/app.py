"""The FastAPI application."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from frcnn.model.detector import Detector
from frcnn.service.http import adapters, openapi, routes
from frcnn.service.http.errors import error_response
from frcnn.service.http.middleware import Observer
from frcnn.service.http.schemas import Base64Image, ImageUpload, Problem
from frcnn.service.metrics import Metrics
from frcnn.service.settings import Settings
from frcnn.service.state import Service

STATIC = Path(__file__).parents[1] / "static"
PAGE_POLICY = {"Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:"}


def create_app(load: Callable[[], Detector], settings: Settings) -> FastAPI:
    """An app that calls `load` and warms the detector up before it takes a request."""
    metrics = Metrics()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        app.state.service = service = Service(load(), settings, metrics)
        try:
            await service.scheduler.warm_up()
            yield
        finally:
            service.scheduler.close()

    app = FastAPI(
        title="frcnn-serve",
        summary="Faster R-CNN object detection.",
        version=version("frcnn-serve"),
        lifespan=lifespan,
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
        redoc_url=None,
        # `Observer` hands every other error to the same function.
        exception_handlers={HTTPException: error_response, RequestValidationError: error_response},
    )
    app.state.settings = settings
    for router in (routes.router, routes.probes, adapters.router):
        app.include_router(router)

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(STATIC / "index.html", headers=PAGE_POLICY)

    app.mount("/static", StaticFiles(directory=STATIC))
    app.add_middleware(Observer, metrics=metrics)
    if settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["Retry-After", "Server-Timing", "X-Request-ID"],
        )
    bodies = (ImageUpload, Base64Image, adapters.HfRequest, adapters.DeepStackForm)
    openapi.complete(app, Problem, *bodies)
    return app
