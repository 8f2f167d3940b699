"""What a run starts from, shows and leaves on disk. Most of it watches the loop as an `Observer`."""
