"""Rule validation, and named rule sets."""

from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, HTTPException, Path, Request, Response

from app import rule_sets
from app.api.bodies import BODY_ERRORS, EXAMPLE_RULES, OPTIONS_PART, RULES_PART, PartKind, RequestBodySpec
from app.api.dependencies import ReaderDep, ServiceDep, SubmitterDep
from app.api.history_parts import HISTORY_PARTS, resolve_periods
from app.api.problems import build_error_responses
from app.schemas import NAME_PATTERN, Page, RuleSetVersion
from editrules.rules.analysis.report import Report
from workers.task_names import TaskName

router = APIRouter(tags=["rules"])


RuleSetName = Annotated[str, Path(pattern=f"^{NAME_PATTERN}$")]
_RULES_BODY = RequestBodySpec({"rules": RULES_PART, "options": OPTIONS_PART}, ("rules",), {"rules": EXAMPLE_RULES})
_RULES_AND_DATA_BODY = RequestBodySpec(
    {**_RULES_BODY.parts, "data": (PartKind.TABLE, "Records to count failures in."), **HISTORY_PARTS},
    ("rules",),
    _RULES_BODY.example,
)


@router.post("/v1/rules/validate", responses=BODY_ERRORS, openapi_extra=_RULES_AND_DATA_BODY.build_openapi_extra())
async def validate_rules(request: Request, service: ServiceDep, actor: ReaderDep) -> Report:
    """Whether any record can pass the rules, or the locations of their errors. Nothing is stored."""
    async with _RULES_AND_DATA_BODY.parse_request(request, service) as body:
        await resolve_periods(service, actor, body)
        return Report.model_validate(await service.validation_pool(TaskName.CHECK, body.directory, body.options))


@router.put(
    "/v1/rule-sets/{name}",
    status_code=201,
    responses={200: {"model": RuleSetVersion, "description": "The newest version has these rules."}} | BODY_ERRORS,
    openapi_extra=_RULES_BODY.build_openapi_extra(),
)
async def save_rule_set(
    name: RuleSetName, request: Request, response: Response, service: ServiceDep, actor: SubmitterDep
) -> RuleSetVersion:
    """Store rules as the next version of a named set. The options serve only to check them, and are not stored."""
    async with _RULES_BODY.parse_request(request, service) as body:
        await service.validation_pool(TaskName.VALIDATE_EDIT, body.directory, body.options)
        assert body.rules_path is not None
        file_name, content = body.rules_path.name, body.rules_path.read_bytes()
    row, is_new = await to_thread.run_sync(rule_sets.save_version, service.database, actor, name, file_name, content)
    response.status_code = 201 if is_new else 200
    response.headers["Location"] = f"/v1/rule-sets/{name}/versions/{row['version']}"
    return RuleSetVersion.model_validate(row)


@router.get("/v1/rule-sets")
def list_rule_sets(service: ServiceDep, actor: ReaderDep) -> Page[RuleSetVersion]:
    """The newest version of each of the organisation's rule sets."""
    rows = rule_sets.list_latest_versions(service.database, actor.organisation)
    return Page(items=list(map(RuleSetVersion.model_validate, rows)))


@router.get("/v1/rule-sets/{name}", responses=build_error_responses(404))
def list_versions(name: RuleSetName, service: ServiceDep, actor: ReaderDep) -> Page[RuleSetVersion]:
    """All versions of a rule set, oldest first."""
    if not (rows := rule_sets.list_versions(service.database, actor.organisation, name)):
        raise HTTPException(404, "There is no such rule set.")
    return Page(items=list(map(RuleSetVersion.model_validate, rows)))


@router.get(
    "/v1/rule-sets/{name}/versions/{version}",
    response_class=Response,
    responses={200: {"description": "The rules.", "content": {"application/octet-stream": {}}}}
    | build_error_responses(404),
)
def get_rules(
    name: RuleSetName, version: Annotated[int, Path(ge=1, lt=10**9)], service: ServiceDep, actor: ReaderDep
) -> Response:
    """The rules of one version, as they were sent."""
    if not (row := rule_sets.find_version(service.database, actor.organisation, name, version)):
        raise HTTPException(404, "There is no such version of a rule set.")
    return Response(row["content"], media_type="application/octet-stream")
