"""Tree search in copies of the environment, on any action space.

Axes: B trees, which grow in lock step; K candidate actions of a node; W simulations that are under way together.
"""
