/* The table of predictors, in the order of their scores. See predictors/protocol.py.
 *
 * Each has a `place`, which is that of its first entry in a signal's `scored`, and the functions
 * NAME_set_up, which returns the number of its entries, NAME_name and NAME_restart. The table says
 * how its other functions are called: ONCE for the row, for EACH channel, or NEVER.
 *
 * The order matters. Those before the memory always have an answer, those from the autoregression
 * to the plant count rows, and the last two are regressions, which see the row's readings.
 */
#ifndef FFM_PREDICTORS_C
#define FFM_PREDICTORS_C

#include "autoregression.c"
#include "cross_channel_regression.c"
#include "lagged_regression.c"
#include "learned_dynamics.c"
#include "learned_plant.c"
#include "long_memory.c"
#include "stacking.c"
#include "trend_filters.c"

/* clang-format off */
#define PREDICTORS(X)                                                    \
  /* type                   name            skip   predict update refresh */ \
  X(TrendFilters,           trends,         NEVER, EACH,   EACH,  NEVER) \
  X(Autoregression,         autoregression, EACH,  EACH,   EACH,  NEVER) \
  X(LongMemory,             memory,         ONCE,  ONCE,   EACH,  ONCE)  \
  X(LaggedRegression,       lagged,         ONCE,  ONCE,   ONCE,  ONCE)  \
  X(LearnedPlant,           plant,          ONCE,  EACH,   EACH,  NEVER) \
  X(LearnedDynamics,        dynamics,       NEVER, ONCE,   ONCE,  ONCE)  \
  X(CrossChannelRegression, cross,          NEVER, NEVER,  ONCE,  ONCE)  \
  X(Stacking,               stacking,       NEVER, NEVER,  EACH,  ONCE)
/* clang-format on */

#define CALL_NEVER(function, ...)
#define CALL_ONCE(function, ...) function(__VA_ARGS__);
#define CALL_EACH(function, ...) \
  for (int c = 0; c < row->channels; c++) function(__VA_ARGS__, c);

/* What the bank does with each row of the table. */
#define AS_MEMBER(type, x, ...) type x;
#define DO_SET_UP(type, x, ...) p->x.place = p->scored, p->scored += x##_set_up(&p->x, setup);
#define DO_NAME(type, x, ...) x##_name(&p->x, naming);
#define DO_RESTART(type, x, ...) x##_restart(&p->x, row, c);
#define DO_SKIP(type, x, skip, ...) CALL_##skip(x##_skip, &p->x, row)
#define DO_PREDICT(type, x, skip, predict, ...) CALL_##predict(x##_predict, &p->x, row)
#define DO_UPDATE(type, x, skip, predict, update, ...) CALL_##update(x##_update, &p->x, row)
#define DO_REFRESH(type, x, skip, predict, update, refresh) \
  CALL_##refresh(x##_refresh, &p->x, row, phase)

#endif
