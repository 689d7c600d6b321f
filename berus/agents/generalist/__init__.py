"""One agent for tasks of unknown scale, noise, horizon and need of memory."""

from .agent import Generalist, GeneralistConfig

__all__ = ["Generalist", "GeneralistConfig"]
