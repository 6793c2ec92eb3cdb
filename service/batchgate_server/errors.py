"""Why a call or watch ends, other than by Batch's word."""

BUG_MESSAGE = "The gateway failed; its log has the cause."


class ShuttingDownError(Exception):
    """The gateway is stopping."""


class LimitError(Exception):
    """A new call or watch would pass one of the gateway's limits. Those that are open go on."""

    def __init__(self, setting: str, limit: int, *, is_share: bool = False, size: int = 0) -> None:
        whose = "This caller is at its share of the gateway's" if is_share else "This gateway is at its"
        super().__init__(f"{whose} limit: {setting} is {limit}.")
        self.setting = setting
        self.limit = limit
        self.size = size  # How much was asked for, if that is known.


class TooLargeError(LimitError):
    """A call would pass a limit even if it were the gateway's only one. Waiting cannot mend that."""

    def __init__(self, setting: str, limit: int, what: str) -> None:
        super().__init__(setting, limit)
        self.args = (f"{what}, which is more than one caller's share: {setting} is {limit}.",)
