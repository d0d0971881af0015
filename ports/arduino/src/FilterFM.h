// FilterFM's model "micro", for one channel: no heap, no doubles, and the weights in flash.
#ifndef FILTERFM_ARDUINO_H
#define FILTERFM_ARDUINO_H

#if defined(__AVR__) || defined(ESP8266)
#error "FilterFM needs a 32-bit board that reads constants from flash, such as a Cortex-M or ESP32."
#endif

#include <math.h>
#include <stddef.h>

#include "core/filterfm.h"

class FilterFM {
 public:
  // `lower` and `upper` bound an 80% band. `rate` is per unit of `dt`.
  struct Estimate {
    float value, lower, upper, rate;
  };

  // Room for the core's state, and for what `save` writes.
  static const size_t STATE_BYTES = 1984;
  static const size_t SAVED_BYTES = STATE_BYTES + FFM_SAVED_EXTRA_BYTES;

  // A `steadiness` of 0 has the least error, and 1 the least jitter. With `expectOutliers`, jumps
  // are doubted from the first reading.
  explicit FilterFM(float steadiness = 0, bool expectOutliers = false);

  // Takes a reading made `dt` after the last. A reading of NAN is none, and a `dt` of NAN is the
  // usual interval. A refused call changes nothing, and gives NAN.
  Estimate step(float reading, float dt = NAN);

  // These three return whether they worked.
  bool setPreferences(float steadiness, bool expectOutliers = false);
  bool save(void *to, size_t bytes);
  bool restore(const void *from, size_t bytes);

  // Why the last call was refused, or null if it was not.
  const char *error() const { return error_; }

 private:
  bool report(const char *error);
  bool report(ffm_status status);

  float state_[STATE_BYTES / sizeof(float)];
  const char *error_;
  bool ready_;
};

#endif
