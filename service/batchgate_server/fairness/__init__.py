"""Sharing what is scarce, so that no caller can take it all."""

from batchgate_server.fairness.limits import Limits
from batchgate_server.fairness.line import Line, Ticket
from batchgate_server.fairness.parties import GATEWAY, Party, current_party
from batchgate_server.fairness.shares import Hold, Shares, Use, fits_alone, is_within_share

__all__ = [
    "GATEWAY",
    "Hold",
    "Limits",
    "Line",
    "Party",
    "Shares",
    "Ticket",
    "Use",
    "current_party",
    "fits_alone",
    "is_within_share",
]
