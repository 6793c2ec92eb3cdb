"""The gateway's own settings. docs/configuration.md describes each."""

from typing import Annotated

from pydantic import Field
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from batchgate_server.settings.accounts import EntraKind
from batchgate_server.settings.values import Address, ApiVersion, File, Listen


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="BATCHGATE_", env_ignore_empty=True, frozen=True)

    listen: Listen = Address("127.0.0.1", 50051)
    metrics_listen: Annotated[Listen | None, NoDecode] = None
    insecure: bool = False
    api_version: ApiVersion = "2025-06-01"
    min_poll_interval: float = Field(default=1.0, gt=0, le=600)
    default_account: str | None = None

    # For the account in the environment. Accounts in the file have their own.
    credential: EntraKind | None = None
    scope: str | None = None
    ca_file: File | None = None
