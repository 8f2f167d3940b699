"""Between the values of Gymnasium's spaces and the flat arrays of training: actions, observations, masks, bounds."""
