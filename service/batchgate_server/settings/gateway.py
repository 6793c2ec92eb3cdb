"""The gateway's own settings. docs/configuration.md describes each."""

from typing import Annotated

from pydantic import Field
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from batchgate_server.settings.accounts import EntraKind
from batchgate_server.settings.values import Address, ApiVersion, File, Listen, Names


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="BATCHGATE_", env_ignore_empty=True, frozen=True)

    listen: Listen = Address("127.0.0.1", 50051)
    metrics_listen: Annotated[Listen | None, NoDecode] = None
    insecure: bool = False
    api_version: ApiVersion = "2025-06-01"
    min_poll_interval: float = Field(default=1.0, gt=0, le=600)
    full_list_interval: float = Field(default=600.0, gt=0, allow_inf_nan=False)
    max_streams: int = Field(default=20_000, ge=1)
    max_watched_collections: int = Field(default=2_000, ge=1)
    max_watched_tasks: int = Field(default=2_000_000, ge=1)
    export: bool = False
    export_interval: float = Field(default=15.0, gt=0, le=600)
    export_jobs: Names = ()
    default_account: str | None = None

    # For the account in the environment. Accounts in the file have their own.
    credential: EntraKind | None = None
    scope: str | None = None
    ca_file: File | None = None
