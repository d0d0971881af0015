"""The numbers that belong to an architecture's revision, and not to a model's config.

JAX and the native core both read them from here. Released answers depend on every one.
"""

# The period, in model/engines/period.py.
PERIOD_TOLERANCE = 3.0  # The corpus misstates the period by up to this factor.
RECENT_INTERVALS = 128
FEWEST_INTERVALS = 3  # Of two intervals that disagree, either may be the odd one.
ODD_START = 10.0  # Until there are three, one that is off by more counts as one period.
BETWEEN_RATES = 1.5  # An interval this far from the median may lie half way between two rates.
TRUE_PAUSE = 2.5  # How much more the readings move across it. By chance, seldom this much.
LONGEST_GAP = 1e6
BURSTINESS = 8
ROWS_PER_OUTAGE = 64

# The front end.
ROWS_COUNTED = 2**16  # The counter only has to tell early from late, and keep its phase.
MOST_COUNTED = 1e4  # Of readings or periods: beyond every span, and exact in float32.
LARGEST_STEP = 1e9  # In units. Its square, times any gain, stays within float32.
LEAST_VARIANCE = 1e-16  # In units squared. Below it, or beyond such steps, a new unit is taken.
RUNAWAY = 1e11  # A lane starts again well before its squares could overflow.
FORESEEN = 0.4  # A prediction foresaw a wild reading if it missed by less than this share.
SHORT_OF_ONE = 1 - 1e-5  # Keeps a trend's covariance positive in float32 after a long gap.
FURTHEST_GUESS = 6.0  # In deviations, for an autoregression that runs on by itself.
JITTER = 1e-5  # Of a regression's diagonal. It keeps the matrix positive in float32.
WIDEST_PRIOR = 9  # A coefficient's learned prior variance is at most this many times the usual.

# The network. The gains on the heads' outputs keep an early update from undoing the mixture.
REACH = 100.0  # No candidate lies further from the blend, in scales, so no weight on it can hurt.
ACCELERATING = 5  # The last trend filters, whose accelerations it mixes.
HINT_ROOM = (1.2, 8.0)  # Noise is at most a + b / readings times the innovations' deviation.
SLOWEST_GATE = 4.6  # The recurrence's units start with memories of 2 to 100 steps.
SIGNED_GAIN = 0.1
RATE_SIGNED_GAIN = 0.15
ACCELERATION_SIGNED_GAIN = 0.03
FREE_GAIN = 0.2
RATE_FREE_GAIN = 0.3
BELIEF_GAIN = 3.0
DECISIVENESS = 1.0  # A doubted reading is followed from even odds, and wholly from 1 over this.
EDGE_ODDS = (-2.2, 3.2)  # Added for the band's near and far edge: it has an outcome of 1 in 10.
BAND_DEVIATIONS = 1.2815515655446004  # Half the width of a Gaussian's 80% band.
