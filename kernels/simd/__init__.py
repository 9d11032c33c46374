"""The CPU's lane type: one value holds a number for each of several problems."""
