"""Routes for the page's static files, which contain no data and so need no authentication."""

from pathlib import Path

from fastapi import APIRouter, HTTPException, Response

# With Trusted Types and no policy, the browser itself refuses to parse any string as markup.
CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": CONTENT_SECURITY_POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
}
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_STATIC_DIRECTORY = Path(__file__).parent / "static"
_FILES = {
    path.relative_to(_STATIC_DIRECTORY).as_posix(): path
    for path in _STATIC_DIRECTORY.rglob("*")
    if path.suffix in _MEDIA_TYPES
}

router = APIRouter(include_in_schema=False)


@router.get("/")
def get_index_page() -> Response:
    return get_static_file("index.html")


@router.get("/static/{name:path}")
def get_static_file(name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404, "There is no such file.")
    return Response(_FILES[name].read_bytes(), 200, _HEADERS, _MEDIA_TYPES[_FILES[name].suffix])
