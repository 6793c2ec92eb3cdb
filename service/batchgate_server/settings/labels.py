"""The Prometheus labels that chosen metadata turns into."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator
from pydantic_settings import NoDecode

from batchgate_server.settings.values import split_list

# Prometheus's own, and those of the exporter's series, which a join would overwrite.
_TAKEN = {
    *("job", "instance", "le", "quantile", "alertname", "alertstate", "severity"),
    *("account", "pool_id", "job_id", "vm_size", "state", "priority", "condition"),
    *("result", "reason", "mode", "collection"),
}


def label_of(name: str) -> str:
    label = "_".join(re.findall(r"[a-z0-9]+", name.lower()))
    if not label:
        raise ValueError(f"has {name!r}, but a label's name needs a letter from A to Z or a digit")
    return f"metadata_{label}" if label in _TAKEN or label[0].isdigit() else label


def _split(value: object) -> object:
    """Only commas separate, since a name may hold spaces."""
    return split_list(value) if isinstance(value, str) else value


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    by_label: dict[str, str] = {}
    for name in filter(None, (each.strip().lower() for each in names)):
        if (other := by_label.setdefault(label := label_of(name), name)) != name:
            raise ValueError(f"has {other!r} and {name!r}, which would both be the label {label}")
    return tuple(by_label.values())


MetadataNames = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split), AfterValidator(_distinct)]
"""In lower case, each with a label of its own."""
