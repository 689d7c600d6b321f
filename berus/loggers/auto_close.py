"""Closes a logger that its user forgets to close."""

import weakref

from berus.loggers.base import Logger, LoggerWrapper


class AutoCloseLogger(LoggerWrapper):
    """Closes `logger` once: on `close`, when this object is dropped, or when Python exits."""

    def __init__(self, logger: Logger) -> None:
        super().__init__(logger)
        self._at_the_end = weakref.finalize(self, logger.close)

    def close(self) -> None:
        if self._at_the_end.detach():
            self._to.close()
