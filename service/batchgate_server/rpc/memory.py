"""What a call holds in memory: its request until it ends, and each response until that is written."""

from typing import Any

import grpc

from batchgate_server.errors import TooLargeError
from batchgate_server.fairness import Hold, Limits, Party

_REQUEST_COPIES = 3  # The parsed message, its JSON, and that on its way out.
_RESPONSE_COPIES = 2  # Ours and gRPC's.
_BYTES_OF_A_CALL = 32 * 2**10  # What gRPC holds for a call that is over but for its response.
_SMALL_WRITE = 4 * 2**10  # A stream may always have this much on its way.
_BYTES_OF_AN_ID = 256  # In the request's, the cursor's and the poller's tables.
_FEW_IDS = 64
_RECEIVED_AT_ONCE = 64


class CallMemory:
    __slots__ = ("_limits", "_party", "_request", "_response", "kept")

    def __init__(self, limits: Limits, party: Party) -> None:
        self._limits = limits
        self._party = party
        self._request = Hold(limits.request_memory, party)  # The message that was read last.
        self._response = Hold(limits.reply_memory, party)
        self.kept = Hold(limits.request_memory, party)  # What the handler has made of its requests.

    async def read(self, context: Any, expected: int, deadline: float) -> bytes | None:
        """The next message, or None at the end. Raises LimitError if there is no room for it in time.

        gRPC takes in only the start of a message until it is asked for it. Its size is not known before, so
        there must be room for the `expected` size.
        """
        limits, request = self._limits, self._request
        if not limits.reply_memory.has_room(self._party, 1):  # Each call adds a response to the unread ones.
            with Hold(limits.reply_memory, self._party) as hold:
                await hold.wait_for(1, deadline)
        if not request.take(expected := min(expected, limits.request_memory.limit // _RECEIVED_AT_ONCE)):
            await request.wait_for(expected, deadline)
        limits.slow_senders.start(request)
        try:
            data = await context.read()
        finally:
            limits.slow_senders.cancel(request)
        if data is grpc.aio.EOF:
            request.release()
            return None
        if (size := len(data) * _REQUEST_COPIES) > request.size:  # No other is read in while it waits.
            await request.wait_for(size, deadline, goes_first=True)
        request.set(size)
        return bytes(data)

    def keep_ids(self, count: int) -> None:
        """Ids take far more memory than their text. Raises LimitError."""
        if count <= _FEW_IDS:
            return
        memory, size = self._limits.request_memory, count * _BYTES_OF_AN_ID
        if not memory.could_have_plenty(self._request.size + size):
            raise TooLargeError(memory.setting, memory.limit, f"The request counts as {count:,} ids")
        self.kept.keep(size)

    def for_pages(self) -> Hold:
        """For Batch's replies that a stream has yet to pass on."""
        return Hold(self._limits.reply_memory, self._party)

    def may_write(self, size: int) -> bool:
        """Whether a stream that could send less at a time need not."""
        return self._response.has_plenty(size * _RESPONSE_COPIES)

    def writing(self, response: bytes) -> Hold:
        """A block in which a stream's response is on its way."""
        if len(response) > _SMALL_WRITE:
            self._response.set(len(response) * _RESPONSE_COPIES)
        return self._response

    def keep_until_written(self, response: bytes, context: Any) -> None:
        """For a unary response, which gRPC sends once the handler has returned."""
        self._response.set(len(response) * _RESPONSE_COPIES + _BYTES_OF_A_CALL)
        context.add_done_callback(self._response.release)

    def release_requests(self) -> None:
        self._request.release()
        self.kept.release()
