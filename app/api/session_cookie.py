"""The session cookie, and its protection against cross-site request forgery."""

from fastapi import Request, Response

from app import sessions
from app.keys import Caller

PAGE_HEADER = "X-Editrules-Page"
KEY_ID_HEADER = "X-Editrules-Key-Id"


def read_secret(request: Request) -> str | None:
    """Return the session's secret, or None if the request may have been initiated by another origin.

    SameSite does not exclude a sibling host or another port. A page there cannot set a custom header on a request to
    this service, however, because the service grants no CORS permission.
    """
    if request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        return None
    if request.method not in ("GET", "HEAD") and PAGE_HEADER not in request.headers:
        return None
    return request.cookies.get(_get_cookie_name(request))


def is_intended_caller(request: Request, caller: Caller) -> bool:
    """Return False if the tab signed in with another key than the cookie's. All tabs share the latest cookie."""
    return request.headers.get(KEY_ID_HEADER, caller.actor.key_id) == caller.actor.key_id


def write_secret(request: Request, response: Response, secret: str | None) -> None:
    """Set the cookie to `secret`, or expire it if `secret` is None."""
    # Behind a proxy, only the Origin header shows that the browser uses TLS.
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    max_age = sessions.LIFETIME_SECONDS if secret else 0
    response.set_cookie(
        _get_cookie_name(request), secret or "", max_age, secure=secure, httponly=True, samesite="strict"
    )


def _get_cookie_name(request: Request) -> str:
    """Return a name that includes the port, because browsers share cookies between the ports of a host."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"editrules_{port}" if port.isascii() and port.isdigit() else "editrules"
