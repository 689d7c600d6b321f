"""Lets something happen at most once in a given time."""

import math
import time


class Throttle:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._last = -math.inf

    def ready(self) -> bool:
        """True on the first call, and whenever `seconds` have passed since it was last true."""
        now = time.monotonic()
        if now - self._last < self._seconds:
            return False
        self._last = now
        return True
