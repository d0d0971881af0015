// Steps the library through the file "rows" on a bare Cortex-M4. Files are the host's, through
// Arm's semihosting calls, and every number in them is a float.
#include <FilterFM.h>
#include <stdint.h>
#include <string.h>

#define EXPECT(holds) ((holds) ? (void)0 : stop("Failed: " #holds "\n"))
#define REGISTER(address) (*(volatile uint32_t *)(address))

extern "C" void (*first_constructor[])(), (*last_constructor[])();
extern "C" uint32_t stack_limit[];

enum { OPEN = 1, PRINT = 4, WRITE = 5, READ = 6, EXIT = 0x18 };
const uint32_t PAINT = 0xa5a5a5a5, TIMER_TOP = 0xffffff;

static FilterFM plain, steady(0.6f, true), restored;
static unsigned char saved[FilterFM::SAVED_BYTES];

static int host(int call, const void *argument) {
  register int r0 asm("r0") = call;
  register const void *r1 asm("r1") = argument;
  asm volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
  return r0;
}

static void stop(const char *fault) {
  if (fault) host(PRINT, fault);
  host(EXIT, (void *)(fault ? 0x20023 : 0x20026));
}

template <size_t N>
static int open(const char (&name)[N], bool writing) {
  const uintptr_t arguments[] = {(uintptr_t)name, writing ? 5u : 1u, N - 1};
  return host(OPEN, arguments);
}

static bool move(int call, int file, const void *data, size_t bytes) {
  const uintptr_t arguments[] = {(uintptr_t)file, (uintptr_t)data, bytes};
  return host(call, arguments) == 0;
}

// SysTick counts down. Under QEMU's -icount, it does so once in a fixed number of instructions.
static uint32_t timer() { return REGISTER(0xe000e018); }
static float ticksSince(uint32_t start) { return (float)((start - timer()) & TIMER_TOP); }

static float instructionsPerTick() {
  uint32_t turns = 500000, start = timer();
  asm volatile("1: subs %0, #1\n bne 1b" : "+r"(turns) : : "cc", "memory");
  return 1e6f / ticksSince(start);
}

template <size_t N>
static bool says(const FilterFM &filter, const char (&start)[N]) {
  return filter.error() && !memcmp(filter.error(), start, N - 1);
}

static void tryRefusals() {
  EXPECT(plain.save(saved, sizeof saved) && !plain.save(saved, 100));
  EXPECT(isnan(plain.step(1, -1).value) && says(plain, "dt must"));
  EXPECT(!plain.setPreferences(2) && says(plain, "steadiness must"));
  saved[200] ^= 1;
  EXPECT(!plain.restore(saved, sizeof saved) && says(plain, "The state is damaged"));
  saved[200] ^= 1;
  EXPECT(restored.restore(saved, sizeof saved) && !restored.error());
  EXPECT(restored.step(20).value == plain.step(20).value && !plain.error());
  FilterFM wrong(-1);
  EXPECT(isnan(wrong.step(1).value) && says(wrong, "steadiness must"));
}

static __attribute__((noinline)) void filterRows() {
  const int rows = open("rows", false), answers = open("answers", true);
  const float perTick = instructionsPerTick();
  uint32_t *top;
  asm volatile("mov %0, sp" : "=r"(top));
  for (volatile uint32_t *word = stack_limit; word < top; word++) *word = PAINT;
  for (float row[2]; move(READ, rows, row, sizeof row);) {
    const uint32_t start = timer();
    const FilterFM::Estimate first = plain.step(row[0], row[1]);
    const float instructions = perTick * ticksSince(start);
    const FilterFM::Estimate both[] = {first, steady.step(row[0], row[1])};
    EXPECT(!plain.error() && !steady.error());
    move(WRITE, answers, both, sizeof both), move(WRITE, answers, &instructions, 4);
  }
  const uint32_t *deepest = stack_limit;
  while (*deepest == PAINT) deepest++;
  const float sizes[] = {(float)sizeof(FilterFM), 4.f * (float)(top - deepest)};
  move(WRITE, open("sizes", true), sizes, sizeof sizes);
}

extern "C" void reset() {
  REGISTER(0xe000ed88) |= 0xf << 20;  // Switches the floating-point unit on.
  asm volatile("dsb\n isb");
  REGISTER(0xe000e014) = TIMER_TOP, REGISTER(0xe000e010) = 5;
  for (auto make = first_constructor; make < last_constructor; make++) (*make)();
  filterRows();
  tryRefusals();
  move(WRITE, open("saved", true), saved, sizeof saved);
  stop(NULL);
}

__attribute__((section(".reset"), used)) static void (*const vector)() = reset;
