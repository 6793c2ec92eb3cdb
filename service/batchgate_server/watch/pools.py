"""The source of pool samples."""

from google.protobuf.field_mask_pb2 import FieldMask

from batchgate.v1.account_service_pb2 import ListPoolNodeCountsRequest
from batchgate.v1.pool_pb2 import CloudPool, PoolNodeCounts
from batchgate.v1.pool_service_pb2 import GetPoolRequest, ListPoolsRequest
from batchgate.v1.sample_pb2 import PoolSample
from batchgate.v1.statistics_service_pb2 import WatchPoolStatisticsResponse
from batchgate_server.watch.entries import Kind
from batchgate_server.watch.ledger import Findings, Ledger
from batchgate_server.watch.reader import ID_ONLY, Reader, note

POOLS = Kind(WatchPoolStatisticsResponse)

_COPIED = FieldMask(
    paths=[
        name for name in PoolSample.DESCRIPTOR.fields_by_name if name in CloudPool.DESCRIPTOR.fields_by_name
    ]
)
_READ = FieldMask(paths=[*_COPIED.paths, "task_slots_per_node"])


class PoolSource:
    kind = POOLS
    gone_code: str | None = None

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    async def poll(self, held: Ledger) -> Findings:
        reader = self._reader
        pools = [pool async for pool in reader.each(ListPoolsRequest(read_mask=_READ), CloudPool)]
        counts = {
            each.pool_id.lower(): each
            async for each in reader.each(ListPoolNodeCountsRequest(), PoolNodeCounts)
        }
        findings = Findings()
        seen = {
            note(findings, held.entries, POOLS, _sample(pool, counts.get(pool.id.lower()))) for pool in pools
        }
        findings.removed = await reader.absent(
            held.entries.keys() - seen,
            CloudPool,
            ListPoolsRequest(read_mask=ID_ONLY),
            lambda key: GetPoolRequest(pool_id=key, read_mask=ID_ONLY),
            "PoolNotFound",
        )
        return findings


def _sample(pool: CloudPool, counts: PoolNodeCounts | None) -> PoolSample:
    sample = PoolSample(
        **{field.name: value for field, value in pool.ListFields() if field.name in _COPIED.paths}
    )
    if counts:
        sample.node_counts.CopyFrom(counts)
        usable = sum(each.idle + each.running for each in (counts.dedicated, counts.low_priority))
        sample.usable_slots = usable * (pool.task_slots_per_node or 1)
    return sample
