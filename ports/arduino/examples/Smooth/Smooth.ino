// Filters an analogue input 50 times a second. Open the serial plotter to see both lines.
#include <FilterFM.h>

FilterFM filter;

void setup() { Serial.begin(115200); }

void loop() {
  float reading = analogRead(A0);
  FilterFM::Estimate now = filter.step(reading, 0.02f);
  Serial.print("raw:");
  Serial.print(reading);
  Serial.print(",filtered:");
  Serial.println(now.value);
  delay(20);
}
