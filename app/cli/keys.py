"""`editrules keys`: create, list and revoke API keys in the database configured by the environment."""

import argparse
import re
import sys
from datetime import UTC, datetime

from app import keys
from app.cli.main import ExitStatus
from app.schemas import NAME_PATTERN
from editrules.errors import InputError
from workers.service_context import open_database
from workers.settings import read_settings
from workers.store.database import Database


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    create = actions.add_parser("create", help="Create a key, and print it once")
    create.add_argument("--organisation", default=keys.DEFAULT_ORGANISATION, help="Default: %(default)s.")
    create.add_argument("--role", choices=list(map(str, keys.Role)), required=True, help="Each includes the previous.")
    create.add_argument("--name", default="", help="The key's owner.")
    create.set_defaults(action=_create_key)
    actions.add_parser("list", help="Show all keys, without their secrets").set_defaults(action=_list_keys)
    revoke = actions.add_parser("revoke", help="Revoke a key immediately")
    revoke.add_argument("key_id", metavar="ID")
    revoke.set_defaults(action=_revoke_key)


def run_command(args: argparse.Namespace) -> int:
    with open_database(read_settings()) as database:
        args.action(database, args)
    return ExitStatus.OK


def _create_key(database: Database, args: argparse.Namespace) -> None:
    if not re.fullmatch(NAME_PATTERN, args.organisation):
        raise InputError("--organisation: use up to 100 letters, digits, dots, dashes and underscores.")
    if not args.name.isprintable():
        raise InputError("--name: use printable characters.")
    key = keys.create_key(database, args.organisation, keys.Role(args.role), args.name)
    print(f"Key {key.id}, which is shown only this once:", file=sys.stderr)
    print(key.secret)


def _list_keys(database: Database, args: argparse.Namespace) -> None:
    print("id\torganisation\trole\tcreated\trevoked\tname")
    for key in keys.list_keys(database):
        dates = (
            datetime.fromtimestamp(key[column], UTC).date() if key[column] else "-" for column in ("created", "revoked")
        )
        print(key["id"], key["organisation"], key["role"], *dates, key["name"], sep="\t")


def _revoke_key(database: Database, args: argparse.Namespace) -> None:
    if not keys.revoke_key(database, args.key_id):
        raise InputError("No active key has this id. 'editrules keys list' shows the ids.")
