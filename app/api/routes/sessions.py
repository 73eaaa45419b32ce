"""Sign-in and sign-out. Only the web page uses these routes, so the OpenAPI document omits them."""

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import BaseModel

from app import sessions
from app.api import session_cookie
from app.api.dependencies import ReaderDep, ServiceDep
from app.keys import Role

router = APIRouter(prefix="/v1/session", include_in_schema=False)


class Session(BaseModel):
    key_id: str
    name: str
    organisation: str
    role: Role


@router.post("")
def sign_in(request: Request, response: Response, service: ServiceDep, actor: ReaderDep) -> Session:
    if "authorization" not in request.headers:
        raise HTTPException(403, "A session cannot renew itself. Sign in with a key.")
    session_cookie.write_secret(
        request, response, sessions.create_session(service.database, actor, service.environment_key)
    )
    return get_session(request, service, actor)


@router.get("")
def get_session(request: Request, service: ServiceDep, actor: ReaderDep) -> Session:
    name = sessions.get_display_name(service.database, actor)
    return Session(key_id=actor.key_id, name=name, organisation=actor.organisation, role=request.state.caller.role)


@router.delete("", status_code=204)
def sign_out(request: Request, response: Response, service: ServiceDep) -> None:
    if secret := session_cookie.read_secret(request):
        sessions.delete_session(service.database, secret, service.environment_key)
    session_cookie.write_secret(request, response, None)
