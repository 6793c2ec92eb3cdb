"""Merges the flags, the environment and the file, and blames the right one for a bad value."""

import re
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_settings import EnvSettingsSource

from batchgate_server.settings.accounts import (
    ACCOUNT_VARIABLES,
    DEFAULT_ALIAS,
    AccountSettings,
    account_from_environment,
)
from batchgate_server.settings.gateway import Settings
from batchgate_server.settings.values import SettingsError, first_problem, unquote


def load(
    flags: dict[str, Any], config: Path | None, *, emulator: bool = False
) -> tuple[Settings, dict[str, AccountSettings]]:
    """The settings, and the accounts by alias. For the emulator, no real account is even read."""
    file = _read(config) if config else {}
    tables = file.pop("accounts", {})
    settings = _merge({name: value for name, value in flags.items() if value is not None}, file, config)
    if not settings.listen.is_loopback and not settings.insecure:
        raise SettingsError(
            f"{settings.listen} is not on loopback, and whoever reaches it can run commands on the account: "
            "pass --insecure if something else guards it"
        )
    if settings.export_jobs and not settings.export:
        raise SettingsError("export_jobs does nothing without --export")
    if settings.export and not settings.metrics_listen:
        raise SettingsError("--export needs --metrics-listen")
    if emulator:
        return settings.model_copy(update={"default_account": None}), {}

    accounts = _accounts(tables, config) if config else {}
    if account := account_from_environment(
        settings.credential, scope=settings.scope, ca_file=settings.ca_file
    ):
        accounts[DEFAULT_ALIAS] = account
    elif settings.scope or settings.ca_file:
        raise SettingsError("scope and ca_file are for the account in the environment, and there is none")
    if not accounts:
        raise SettingsError(
            f"no account: set {', '.join(ACCOUNT_VARIABLES.values())}, "
            "or pass --emulator to try the gateway without Azure"
        )
    if settings.default_account and settings.default_account not in accounts:
        raise SettingsError(f"default_account must be one of {', '.join(accounts)}")
    return settings, accounts


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path}: TOML must be saved as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path}: {error}") from None


def _merge(flags: dict[str, Any], file: dict[str, Any], config: Path | None) -> Settings:
    environment = {
        name: unquote(value) if isinstance(value, str) else value
        for name, value in EnvSettingsSource(Settings)().items()
    }
    if config:
        for name, value in file.items():
            if name not in Settings.model_fields:
                raise SettingsError(f"{config}: {name!r} is not a setting")
            if name.endswith("_file") and isinstance(value, str):
                file[name] = config.parent / Path(value).expanduser()
    merged: dict[str, Any] = file | environment | flags
    try:
        return Settings(**merged)
    except ValidationError as error:
        name, problem = first_problem(error)
        if name in flags:
            name = f"--{name.replace('_', '-')}"
        else:
            name = f"BATCHGATE_{name.upper()}" if name in environment else f"{config}: {name}"
        raise SettingsError(f"{name} {problem}") from None


def _accounts(tables: object, config: Path) -> dict[str, AccountSettings]:
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise SettingsError(f"{config}: write each account as a table, [accounts.ALIAS]")
    accounts = {}
    for alias, table in tables.items():
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", alias):
            raise SettingsError(
                f"{config}: the alias {alias!r} must be letters, digits, hyphens or underscores"
            )
        if "key" in table:
            raise SettingsError(
                f"{config}: accounts.{alias}.key would leave a secret here: use key_env or key_file"
            )
        try:
            accounts[alias] = AccountSettings.model_validate(table, context={"folder": config.parent})
        except ValidationError as error:
            name, problem = first_problem(error)
            raise SettingsError(f"{config}: {f'accounts.{alias}.{name}'.rstrip('.')} {problem}") from None
    return accounts
