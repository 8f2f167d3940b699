"""What the commands that train do once PyTorch is loaded, and before any of the user's code is."""

import gc


def freeze_imports() -> None:
    """Spare the garbage collector all that exists so far. Walking PyTorch's objects adds up to a second to the exit."""
    gc.freeze()
