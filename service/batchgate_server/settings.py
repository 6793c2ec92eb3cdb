"""What the gateway is told at start-up. Flags beat the environment, which beats the file."""

import binascii
import ipaddress
import os
import re
from base64 import b64decode, b64encode
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, SecretStr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict
from yarl import URL

DEFAULT_ALIAS = "default"
ACCOUNT_VARIABLES = {
    "endpoint": "AZURE_BATCH_ENDPOINT",
    "name": "AZURE_BATCH_ACCOUNT",
    "key": "AZURE_BATCH_ACCESS_KEY",
}


class SettingsError(Exception):
    """The gateway cannot start as it was told to. The message is one line and quotes no secret."""


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, value: object) -> Self:
        """HOST:PORT; a bare PORT is on loopback, and :PORT on every interface."""
        if isinstance(value, cls):
            return value
        match = re.fullmatch(r"(?:(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]*)):)?([0-9]{1,5})", str(value).strip())
        if not match or int(match[3]) > 65535:
            raise ValueError(f"must be HOST:PORT, such as 127.0.0.1:50051, not {value!r}")
        host = match[1] or match[2]
        if host is None or host.lower() == "localhost":
            host = "127.0.0.1"
        return cls(host or "0.0.0.0", int(match[3]))

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return False

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def unquote(text: str) -> str:
    """Docker's env files and Windows' `set` keep the quotes, and files keep their line ends."""
    return text.strip().strip("\"'").strip()


def decode_key(text: str) -> bytes:
    try:
        key = b64decode("".join(unquote(text).split()), validate=True)
    except (binascii.Error, ValueError):
        key = b""
    if not key:
        raise ValueError("is not base64: copy the whole access key, with its trailing = signs")
    return key


def _key(secret: SecretStr) -> SecretStr:
    return SecretStr(b64encode(decode_key(secret.get_secret_value())).decode())


def _endpoint(text: str) -> str:
    text = unquote(text)
    problem = "must be the account's URL, such as https://NAME.REGION.batch.azure.com"
    try:
        url = URL(text if "://" in text else f"https://{text}")
    except ValueError:
        raise ValueError(problem) from None
    is_origin = not (url.path.strip("/") or url.query_string or url.user or url.fragment)
    if (
        url.scheme not in ("http", "https")
        or not re.fullmatch(r"[\w.:-]+", url.raw_host or "")
        or not is_origin
    ):
        raise ValueError(problem)
    return str(url.origin())


def _account_name(text: str) -> str:
    name = unquote(text)
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        raise ValueError("must be the account's bare name, which is the first part of its URL")
    return name


def _api_version(text: str) -> str:
    version = unquote(text)
    if not re.fullmatch(r"\d{4}-\d\d-\d\d(\.\d+\.\d+|-preview)?", version):
        raise ValueError(f"must be a version such as 2025-06-01, not {text!r}")
    return version


Listen = Annotated[Address, NoDecode, PlainValidator(Address.parse)]


class AccountSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    endpoint: Annotated[str, AfterValidator(_endpoint)]
    name: Annotated[str, AfterValidator(_account_name)]
    key: Annotated[SecretStr, AfterValidator(_key)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="BATCHGATE_", env_ignore_empty=True, frozen=True)

    listen: Listen = Address("127.0.0.1", 50051)
    metrics_listen: Annotated[Listen | None, NoDecode] = None
    api_version: Annotated[str, AfterValidator(_api_version)] = "2025-06-01"
    min_poll_interval: float = Field(1.0, gt=0, le=600)
    max_batch_requests: int = Field(64, ge=1)
    insecure: bool = False


def load_settings(flags: dict[str, Any]) -> Settings:
    given = {name: value for name, value in flags.items() if value is not None}
    try:
        settings = Settings(**given)
    except ValidationError as error:
        name, problem = _first_problem(error)
        where = f"--{name.replace('_', '-')}" if name in given else f"BATCHGATE_{name.upper()}"
        raise SettingsError(f"{where} {problem}") from None
    if not settings.listen.is_loopback and not settings.insecure:
        raise SettingsError(
            f"{settings.listen} is not on loopback, and whoever reaches it can run commands on the account: "
            "pass --insecure if something else guards it"
        )
    return settings


def account_from_environment() -> AccountSettings | None:
    values = {
        name: value for name, var in ACCOUNT_VARIABLES.items() if (value := unquote(os.getenv(var, "")))
    }
    if not values:
        return None
    if missing := [var for name, var in ACCOUNT_VARIABLES.items() if name not in values]:
        raise SettingsError(f"the account is only partly set: {' and '.join(missing)} missing")
    return check_account(values, ACCOUNT_VARIABLES)


def check_account(values: dict[str, str], sources: dict[str, str]) -> AccountSettings:
    """An error names the flag or variable that `sources` gives for the bad value."""
    try:
        return AccountSettings.model_validate(values)
    except ValidationError as error:
        name, problem = _first_problem(error)
        raise SettingsError(f"{sources[name]} {problem}") from None


def _first_problem(error: ValidationError) -> tuple[str, str]:
    first = error.errors()[0]
    problem = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return str(first["loc"][0]), problem
