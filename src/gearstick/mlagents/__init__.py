"""`gearstick learn`: what a run needs in order to take the place of mlagents-learn."""
