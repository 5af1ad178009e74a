"""The graph, and the values that flow through it."""
