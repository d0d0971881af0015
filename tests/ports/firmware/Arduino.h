// Declares what the example sketch uses of a board, so that it can be compiled without one.
struct Port {
  void begin(long), print(const char *), print(float), println(float);
};
extern Port Serial;
const int A0 = 0;
int analogRead(int);
void delay(unsigned long);
