"""Routes that serve the dashboard's files."""

from functools import cache
from html import escape
from importlib.resources import files
from pathlib import PurePosixPath
from urllib.parse import quote, urljoin

from fastapi import HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from starlette.convertors import StringConvertor, register_url_convertor

from fastapi_cron._util.text import digest
from fastapi_cron.admin.guards import PRIVATE, gate_of
from fastapi_cron.admin.routing import new_router

router = new_router(include_in_schema=False)

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
# The `mimetypes` module is not used, because on Windows it may report scripts as plain text.
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class _OptionalSlash(StringConvertor):
    """Matches the dashboard's path with or without its last slash.

    Two routes would not do, as FastAPI refuses an empty path under an empty prefix. Its own redirect trusts `Host`.
    """

    regex = "/?"


register_url_convertor("fastapi_cron_slash", _OptionalSlash())


@router.get("{slash:fastapi_cron_slash}")
async def dashboard(slash: str, request: Request) -> Response:
    """The dashboard's one page. Its links are relative, so its address must end in a slash."""
    if not slash:
        return RedirectResponse(f"./{quote(request.scope['path'].rpartition('/')[2])}/")
    settings = " ".join(f'data-{name}="{escape(value)}"' for name, value in _settings(request).items())
    headers = {**PRIVATE, "Content-Security-Policy": POLICY, "Referrer-Policy": "same-origin"}
    return Response(_files()["index.html"][0].replace("{settings}", settings), headers=headers, media_type="text/html")


@router.get("/assets/{name}")
async def dashboard_asset(name: str, request: Request) -> Response:
    """A script, a style sheet or the icon."""
    kind = _TYPES.get(PurePosixPath(name).suffix)
    if name not in _files() or not kind:
        raise HTTPException(404)
    text, tag = _files()[name]
    headers = {**PRIVATE, "Cache-Control": "private, no-cache", "ETag": tag}
    if tag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(text, headers=headers, media_type=kind)


def _settings(request: Request) -> dict[str, str]:
    """What the page's scripts need to know about the router."""
    gate = gate_of(request)
    settings = {"access": "public" if gate.public else "read" if gate.read_only else "write"}
    if gate.sign_in:
        # As in FastAPI's interactive docs, a path without a leading slash starts at the app's root.
        root = request.scope.get("app_root_path", request.scope.get("root_path", ""))
        settings["token-url"] = urljoin(f"{root.rstrip('/')}/", gate.sign_in.url)
        settings["token-scope"] = gate.sign_in.scope
    return settings


@cache
def _files() -> dict[str, tuple[str, str]]:
    """The text and the entity tag of each file, by name."""
    texts = {file.name: file.read_text("utf-8") for file in (files(__package__) / "assets").iterdir()}
    return {name: (text, f'"{digest(text)}"') for name, text in texts.items()}
