from collections.abc import Callable
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.responses import RedirectResponse
from fastapi_offline import FastAPIOffline

from thalweg.api import datasets, exports, jobs, models, names, operations, predictions, problems, sweeps
from thalweg.api.guard import Guard
from thalweg.shared.store.stores import Store


def create_app(store: Store, is_stopping: Callable[[], bool] = lambda: False) -> FastAPI:
    """`is_stopping` lets long waits end when the server does."""
    app = FastAPIOffline(
        title="Thalweg",
        version=version("thalweg"),
        redoc_url=None,
        responses=problems.RESPONSES,
        generate_unique_id_function=lambda route: route.name,
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.store, app.state.is_stopping = store, is_stopping
    for resource in (datasets, jobs, sweeps, models, predictions, names, exports, operations):
        app.include_router(resource.router)
    app.add_route("/", lambda request: RedirectResponse("docs"), include_in_schema=False)
    problems.install(app)
    app.add_middleware(Guard, store.settings)
    app.add_middleware(operations.Timing)
    return app
