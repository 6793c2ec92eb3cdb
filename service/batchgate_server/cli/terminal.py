"""Keeping the user's terminal intact."""

import signal


def printable(text: str) -> str:
    """One line that cannot drive a terminal: control and invisible characters are spelt as escapes."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def interrupt_on_sigterm() -> None:
    """Makes SIGTERM act as Ctrl-C does, so that the terminal gets its screen and its cursor back."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A script's `&` leaves it ignored.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
