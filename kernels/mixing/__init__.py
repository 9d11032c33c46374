"""What a whole-curve model does across its points, a fit to a lane.

An array that is only read may be each lane's own, or doubles that all lanes share; `real` makes a value of either.
"""
