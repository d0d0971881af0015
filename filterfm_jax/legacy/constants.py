"""The numbers that belong to an architecture's revision, and not to a model's config.

Released answers depend on every one.
"""

# The period, in predictors/period.py.
PERIOD_TOLERANCE = 3.0  # The corpus misstates the period by up to this factor.
RECENT_INTERVALS = 128
FEWEST_INTERVALS = 3  # Of two intervals that disagree, either may be the odd one.
ODD_START = 10.0  # Until there are three, one that is off by more counts as one period.
BETWEEN_RATES = 1.5  # An interval this far from the median may lie half way between two rates.
TRUE_PAUSE = 2.5  # How much more the readings move across it. By chance, seldom this much.
LONGEST_GAP = 1e6
BURSTINESS = 3.5  # The mean interval over the short ones. Random arrivals have 2.
V1_BURSTINESS = 8.0  # Revision 1's answers depend on it.
RETIMING = 8.0  # A period that changes by more starts the stream afresh.
ROWS_PER_OUTAGE = 64

# The front end.
ROWS_COUNTED = 2**16  # The counter only has to tell early from late, and keep its phase.
MOST_COUNTED = 1e4  # Of readings or periods: beyond every span, and exact in float32.
LARGEST_STEP = 1e9  # In units. Its square, times any gain, stays within float32.
LEAST_VARIANCE = 1e-16  # In units squared. Below it, or beyond such steps, a new unit is taken.
RUNAWAY = 1e11  # A signal starts again well before its squares could overflow.
FORESEEN = 0.4  # A prediction foresaw a wild reading if it missed by less than this share.
FURTHEST_PREDICTION = 3.0  # In the channel's deviations, from the trend filters' blend.
FURTHEST_REGRESSION = 6.0  # In deviations, beyond both the prediction and the reading.
COPIED = 0.05  # A regression that leaves this share of the innovations' variance has found a copy.
IRREGULAR = 0.45  # Jumps whose intervals differ by more come at random.
GLITCHY = (2.5, 40.0, 4.0)  # With so many more spikes than steps, at most so many periods apart, a
# jump is doubted for so many more readings.
HIDDEN_SCORE = 10.0  # The network is told that it scores so many times worse than the best.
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

# The intake, in predictors/intake.py.
CHANGE_SPAN = 16.0  # The changes over which a channel's habits are averaged.
STRIDE_SPAN = 6.0  # Likewise for the time between its readings.
BRIEF_HOLD = 10.5  # In periods. A value that stands for longer is a level, unless it trends.
LONGEST_HOLD = 1024.0  # In readings.
HOLD_SLACK = 0.1  # How much a slow sensor's holds may differ.
# The mean likeness of successive changes, to begin and to go on. Noise has -0.3.
TRENDING = (0.15, 0.0)
SLOWER_SIGNAL = 1.1  # The usual change over the usual distance from the mean. Noise alone has 1.4.
SLOW = 1.51  # In periods. With readings further apart, some phases may never get one.
ROWS_PER_PACE = 8.0  # The trend filters suit a sensor that reads at least every so many periods.
RECENT_SHARE = 0.33  # A slower one has few readings, so its scores span only this share of them.
RATE_SLACK = 4.0  # In usual changes: what noise may add to the most that `max_rate` allows.
UNCHECKED = 3.0  # The first readings pass `max_rate`, since any of them may be the wrong one.

# The inputs' screen, in predictors/screen.py. A change of over a ranges is withheld, for a row per
# b ranges while it repeats. A first value was wrong if it is c times as far off as the next change.
WILD_INPUT = (4.0, 32.0, 30.0)

# The guard, in guard/. Its spans count readings, and a stride is the usual time between them.
ROUGHNESS_SPAN = 48.0
YOUNG = 12.0  # Until this many changes, the first ones may have been a device's start.
STEEPEST_FALL = (24.0, 32.0)  # A usual size is at most so many times the latest: young, and later.
# After so many equal stairs, a reading may be off by this share of one.
STAIRS = (4.0, 0.6)
LONE_CHANGE = (3.0, 6.0)  # A change of so many times both its neighbours is a step: barely; fully.
# Where the share a of a slow sensor's changes are steps, its readings are held; under b, never.
# That share starts from c changes with none.
STEPWISE = (0.18, 0.1, 4.0)
REST = 1 / 256  # A channel rests once its recent changes are this share of its usual ones.
SUDDEN = 5.5  # In usual misses: where a jump begins.
SLIGHT = 10.0  # Likewise. So much of a jump costs nothing, whichever way it is judged.
JUMP_MEMORY = 8.0  # The jumps over which their costs are averaged.
BENEFIT_OF_DOUBT = 0.07  # A jump is doubted if this share of it outweighs the steps so far.
PATIENCE = (2.0, 6.0)  # The readings for which it is doubted: as a rule, and among many spikes.
FREQUENT = 0.04  # The share of the readings that counts as many.
LEAVING = (1.5, 3.0)  # A next reading that is this many times as far off shows a new trend.
# Jumps this alike in interval and size, so often running, are real.
REGULAR = (0.08, 0.2, 2.0)
ALLOWANCE = (5.0, 30.0)  # A correction is at most a + b / readings times the noise.
SKILL_SPAN = 500.0
SKILL = (0.2, 0.2)  # Corrections count from squared misses of 1 + a times the plain ones, to 1 - b.
CREDIT = 16.0  # Over the readings so far, it is added to that skill.
NOISE_LIKE = (0.3, 0.7)  # Second differences over first ones. White noise has 1.7, and a line 0.
OVERSHOOT = 1.25  # An empty row may move this many times as far as the rate says.
WANDER = (0.25, 1.0)  # Beyond that, by the usual miss times s min(a s, b), after s strides.
RANGE_MARGIN = 0.1  # It may leave the range so far by this share of it, or at its rate.
FAR_OUT = 0.25  # From the mean, as a share of that range.
OVERSTAYING = (1.0, 2.0)  # Over the longest stay out there: where only the mean and trend remain.
# A channel that stayed out there for the share b of its record may be a walk, which never returns.
# The share a of its motion is then taken off, from c strides on.
CAUTION = (0.5, 0.1, 64.0)
SILENCE = 4.0  # In strides. From there to twice that, a reading in doubt comes to stand.

# Named tones, in predictors/tones.py.
MOST_TONES = 4
HARMONICS = 8
TONE_MEMORY = (10.0, 50.0)  # An amplitude is averaged over a cycles, and at least b readings.
TONE_DOUBT = 4.0  # In usual misses. A reading within a pulse of this size counts for half.
TONE_RIDGE = 0.004  # Keeps a harmonic whose alias is very slow from being learned.
TONE_CHANCE = 6.0  # A squared amplitude below this many of its variances is taken for none.
TONE_DRIFT = 0.05  # The most that a frequency is off, as a share of it.
SLOWEST_ALIAS = 0.004  # In cycles per reading.

RIPPLE = 0.15  # The share of what a `bandwidth` takes off that is still in the estimate.
ROOM_FOR_COLOUR = 10.0  # In usual changes, how far the post-filter may go beyond the reading.
OVERSTATED = (5.0, 2.5)  # A `noise_std` of so many usual misses leaves the post-filter no say; all.
COARSE = 0.4  # A sensor that repeats more often than this is coarse, and not stuck.
LONE_STAIR = 20.0  # In usual changes. Such a change is a jump, and no sign of noise.
TRAVEL_SPANS = (3000.0, 600.0)  # The readings behind the estimate's mean, and its distance from it.
WHITE_ENOUGH = 1.5  # Noise beyond so many times the first network's is coloured.
LARGER_SIGNAL = (0.7, 1.4)  # That distance over the coloured noise: from no signal, to one.
QUIET = (0.03, 0.12)  # The share of time at rest that rules out smooth noise: barely; fully.
SMOOTH_NOISE = (1.2, 1.8)  # Its correlation time, in readings, likewise.
# After a strides with no reading, a correction leads at most c noise deviations away from the last
# reading. That starts after b.
LONG_GAP = (64.0, 16.0, 1.0)
SHORT_GAP = (8.0, 0.35)  # Within so many intervals, the rate may mend a gap by this share of noise.
