"""Listing a job's tasks as ranges of ids, side by side."""

from batchgate_server.batch.scan.lanes import ScanLanes
from batchgate_server.batch.scan.scan import Pages, Scan

__all__ = ["Pages", "Scan", "ScanLanes"]
