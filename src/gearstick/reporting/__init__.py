"""What a run shows and writes as it goes. Most of it watches the loop as an `Observer`."""
