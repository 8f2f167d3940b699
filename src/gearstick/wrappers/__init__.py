"""Action wrappers for what Gymnasium lacks. They reach into nested spaces, and translate masks, bounds and rules."""

from gearstick.wrappers.actions import AsOneOf, DiscretiseAction, FlattenAction, RemoveChoices
from gearstick.wrappers.rules import WithRules

__all__ = ["AsOneOf", "DiscretiseAction", "FlattenAction", "RemoveChoices", "WithRules"]
