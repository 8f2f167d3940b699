"""Warnings about an environment, which would otherwise come on every step."""

import logging
from collections.abc import Hashable

logger = logging.getLogger(__name__)


class WarnOnce:
    """Logs the first message for each key. An open environment has one, and so has an agent."""

    def __init__(self) -> None:
        self.keys: set[Hashable] = set()

    def __call__(self, key: Hashable, message: str) -> None:
        if key not in self.keys:
            self.keys.add(key)
            logger.warning("%s", message)
