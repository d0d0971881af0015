#include "FilterFM.h"

#include <string.h>

#include "core/weights.h"

namespace {

// All channels share one description of the model, which the first constructor makes.
alignas(void *) unsigned char memory[272 * sizeof(void *)];
const ffm_filter *model;

const char *const NO_ROOM = "The model is too large for this library's fixed sizes.";

size_t stateBytes() { return ffm_state_bytes(model); }

}  // namespace

FilterFM::FilterFM(float steadiness, bool expectOutliers) : error_(NO_ROOM), ready_(false) {
  if (!model)
    model = ffm_create_in(memory, sizeof memory, ffm_weights, ffm_weights_count, 1, 0, NULL);
  if (!model || stateBytes() > sizeof state_) return;
  ready_ = report(ffm_init(model, state_, stateBytes(), NULL, NAN));
  // A filter that was made wrongly refuses every call, and keeps the reason.
  ready_ = setPreferences(steadiness, expectOutliers);
}

bool FilterFM::report(const char *error) { return !(error_ = error); }

bool FilterFM::report(ffm_status status) { return report(status ? ffm_explain(status) : NULL); }

bool FilterFM::setPreferences(float steadiness, bool expectOutliers) {
  if (!ready_) return false;
  if (!(steadiness >= 0 && steadiness <= 1)) return report("steadiness must be from 0 to 1.");
  const ffm_outliers outliers = expectOutliers ? FFM_EXPECT_OUTLIERS : FFM_LEARN_OUTLIERS;
  return report(ffm_tell_preferences(model, state_, stateBytes(), steadiness, outliers));
}

FilterFM::Estimate FilterFM::step(float reading, float dt) {
  Estimate now = {NAN, NAN, NAN, NAN};
  if (!ready_) return now;
  if (dt < 0 || dt == INFINITY) {
    report("dt must be finite, and zero or more.");
    return now;
  }
  const ffm_rows row = {1, &reading, &dt, NULL, NULL};
  const ffm_results results = {{&now.value, &now.lower, &now.upper, &now.rate}};
  // On the stack, so that tasks may step their own filters at the same time.
  const size_t workBytes = ffm_work_bytes(model);
  void *work = __builtin_alloca(workBytes);
  report(ffm_process(model, state_, stateBytes(), work, workBytes, &row, &results));
  return now;
}

bool FilterFM::save(void *to, size_t bytes) {
  if (!ready_) return false;
  if (!to || bytes < SAVED_BYTES) return report("A saved state needs FilterFM::SAVED_BYTES.");
  memset(to, 0, SAVED_BYTES);
  return report(ffm_save(model, state_, stateBytes(), to, bytes));
}

bool FilterFM::restore(const void *from, size_t bytes) {
  return ready_ && report(ffm_restore(model, state_, stateBytes(), from, bytes));
}
