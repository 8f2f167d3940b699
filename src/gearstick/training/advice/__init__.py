"""Learning from an adviser's answers, and from the steps in which a person took over."""
