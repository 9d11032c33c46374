"""What a kernel reports about each fit.

A table has one row per field and one column per fit: the fields below, then k parameters, then their k standard
errors. A nonlinear fit adds a mark for each parameter.
"""

# Pickles hold the fields by these names. One that a pickle lacks is zero.
NAMES = (
    "status",
    "n_obs",
    "rank",
    "rss",
    "tss",
    "log_weight",  # the sum of the logs of the weights, for the likelihood
    "explained_or_cost",
    "rough_or_n_iter",
    "attempt",  # nonlinear: which attempt gave this result
    "doubt",  # nonlinear: whether another attempt may do better
)
STATUS, N_OBS, RANK, RSS, TSS, LOG_WEIGHT, COST, N_ITER, ATTEMPT, DOUBT = range(len(NAMES))
EXPLAINED = COST  # linear: TSS - RSS, without the cancellation
ROUGH = N_ITER  # linear: 1 while rounding error calls for refinement
PARAMS = len(NAMES)

# Values of STATUS
RUNNING = -1
OK = 0
RANK_DEFICIENT = 1
TOO_FEW_POINTS = 2
NONFINITE = 3
BAD_START = 4
MAX_ITER = 5
STALLED = 6
DIVERGED = 7

FIRST_RESTART = 2**20  # the values of ATTEMPT from here on are those of restarts

# Values of DOUBT
NO_DOUBT = 0
TRY_ONCE_MORE = 1  # with the second way of measuring steps
TRY_OTHER_STEPS = 2  # with every way
TRY_OTHER_STARTS = 3  # as well
WORSE_THAN_CONSTANT = 4  # even after those

# Marks
UNMARKED = 0
DIVERGING = 1
ON_EDGE = 2  # held where the mean of a fit to counts reaches zero
