"""Unity's masks, which say what is forbidden, as the choices that are legal."""

import logging

import numpy as np

from gearstick.core import ActionLayout

logger = logging.getLogger(__name__)


class MaskReader:
    """For the behaviour `name`. Its masks are (agents, choices)."""

    def __init__(self, name: str, layout: ActionLayout) -> None:
        self.name, self.layout = name, layout
        self._warned = False

    def legal_choices(self, forbidden: np.ndarray) -> np.ndarray:
        """Unity's masks, inverted. A release build can forbid a whole branch, which then counts as all legal."""
        blocked = np.logical_and.reduceat(forbidden, self.layout.starts, axis=1)
        if not np.count_nonzero(blocked):
            return ~forbidden
        if not self._warned:
            self._warned = True
            logger.warning(
                "Behaviour %r masked every choice of branch %d, so all of them count as allowed. "
                "Leave one enabled in WriteDiscreteActionMask.",
                self.name,
                blocked.nonzero()[1][0],
            )
        return ~forbidden | blocked[:, self.layout.branch_of_choice]
