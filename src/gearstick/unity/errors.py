"""What can go wrong with Unity, under the names that scripts written for ML-Agents catch."""

from gearstick.core import EnvError


class UnityException(EnvError):
    """The base of every error in this package."""


class UnityEnvironmentException(UnityException):
    """The player cannot be launched, has exited, or cannot be used."""


class UnityCommunicationException(UnityException):
    """A message is malformed or too large."""


class UnityCommunicatorStoppedException(UnityException):
    """Unity ended the session: the game quit, or the Editor left Play mode."""


class UnityObservationException(UnityException):
    """An observation or a reward cannot be used."""


class UnityActionException(UnityException):
    """Actions have the wrong shape, or are for a behaviour that does not exist."""


class UnityTimeOutException(UnityException):
    """Unity stayed silent for too long."""


class UnitySideChannelException(UnityException):
    """A side channel was misused, or its data is malformed."""


class UnityWorkerInUseException(UnityException):
    """The port is busy."""
