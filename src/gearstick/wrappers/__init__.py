"""Action wrappers for what Gymnasium lacks. They reach into nested spaces, and translate masks and bounds."""

from gearstick.wrappers.actions import AsOneOf, DiscretiseAction, FlattenAction, RemoveChoices

__all__ = ["AsOneOf", "DiscretiseAction", "FlattenAction", "RemoveChoices"]
