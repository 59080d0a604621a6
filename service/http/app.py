"""The FastAPI application.

The page, the API docs and the OpenAPI document use only relative URLs, so they work under any
path prefix that a proxy strips.
"""

from pathlib import Path

from fastapi import APIRouter, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, HTMLResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.types import Scope

from frcnn import __version__
from frcnn.service.http import deepstack, huggingface, openapi, routes
from frcnn.service.http.errors import error_response
from frcnn.service.http.middleware import OUR_HEADERS, Observer
from frcnn.service.http.schemas import Base64Image, ImageUpload, Problem
from frcnn.service.http.service import Service

TITLE = "frcnn-serve"
STATIC = Path(__file__).parents[1] / "static"
PAGE_POLICY = {"Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:"}
ALWAYS_CHECK = {"Cache-Control": "no-cache"}
"""Browsers ask whether a file has changed, so that an upgrade never mixes old and new scripts."""


class FreshFiles(StaticFiles):
    """Static files that a browser does not reuse unchecked."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(ALWAYS_CHECK)
        return response


pages = APIRouter(include_in_schema=False)


@pages.get("/")
async def page() -> FileResponse:
    """The page for trying images."""
    return FileResponse(STATIC / "index.html", headers=PAGE_POLICY | ALWAYS_CHECK)


@pages.get("/docs")
async def api_docs() -> HTMLResponse:
    """Swagger UI, from the service's own copy."""
    return get_swagger_ui_html(
        title=f"{TITLE} API",
        openapi_url="openapi.json",
        swagger_js_url="swagger/swagger-ui-bundle.js",
        swagger_css_url="swagger/swagger-ui.css",
        swagger_favicon_url="swagger/favicon-32x32.png",
    )


def create_app(service: Service | None) -> FastAPI:
    """The app for a service. Without one, it is good only for its OpenAPI document."""
    app = FastAPI(
        title=TITLE,
        summary="Faster R-CNN object detection.",
        version=__version__,
        servers=[{"url": ".", "description": "The service that this document came from."}],
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
        docs=None,
        # Otherwise FastAPI would send traces wherever a stray OTEL_* variable points.
        telemetry={"auto_configure": False},
        # `Observer` hands every other error to the same function.
        exception_handlers={HTTPException: error_response, RequestValidationError: error_response},
    )
    app.state.service = service
    for router in (routes.router, routes.probes, huggingface.router, deepstack.router, pages):
        app.include_router(router)
    app.mount("/static", FreshFiles(directory=STATIC))
    app.mount("/swagger", FreshFiles(packages=[("fastapi_swagger", "resources")]))
    app.add_middleware(Observer)
    if service and service.settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=service.settings.cors_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=OUR_HEADERS,
        )
    bodies = (ImageUpload, Base64Image, huggingface.HfRequest, deepstack.DeepStackForm)
    openapi.complete(app, Problem, *bodies)
    return app
