"""The pages of one list, each of which links to the next."""

from batchgate_server.batch.decoding import next_skiptoken
from batchgate_server.batch.errors import BadReplyError
from batchgate_server.batch.http import Reply, Request

_MAX_PAGES = 100_000


class Chain:
    def __init__(self, first: Request) -> None:
        self._first = self.request = first  # `request` is for the next page.
        self._links: set[int] = set()

    def follow(self, reply: Reply) -> bool:
        """Whether there is another page after this one."""
        if not (skiptoken := next_skiptoken(reply.page())):
            return False
        if hash(skiptoken) in self._links:
            raise BadReplyError("links back to an earlier page", request_id=reply.request_id)
        self._links.add(hash(skiptoken))
        if len(self._links) == _MAX_PAGES:
            raise BadReplyError(f"goes on for over {_MAX_PAGES} pages", request_id=reply.request_id)
        self.request = self._first.at(skiptoken)
        return True
