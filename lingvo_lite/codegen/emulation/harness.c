/* Runs a generated net on an emulated board, and writes what it measured to the file "results".

   facts.h defines the board's addresses, RUNS, the sizes of one run's INPUT_BYTES and OUTPUT_BYTES,
   and RUN_NET(inputs, outputs). This file calls nothing from the C library, so that all library
   code in the image belongs to the net. */
#include <stdint.h>

#include "facts.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#ifdef __riscv
#define NOW() REGISTER(TIMER)
#elif TIMER_COUNTS_UP
#define NOW() REGISTER(TIMER + 0x18)
#else
#define NOW() (~REGISTER(TIMER + 4))
#endif

enum { OPEN = 1, WRITE = 5, EXIT = 0x18, WRITE_BINARY = 5, SUCCESS = 0x20026 };
enum { STACK_BYTES = 0x10000 };

__asm__(".section .rodata.inputs; .balign 16; inputs: .incbin \"inputs\"; .text");
extern const uint8_t inputs[];
extern volatile uint8_t guard_below[], guard_above[]; /* The linker puts the net's RAM between. */
static uint8_t outputs[OUTPUT_BYTES] __attribute__((aligned(16)));
static struct {
  uint32_t stack_bytes, damaged_guard_bytes, ticks[MARKS + 2];
} measured;
static uint32_t marks;

void net_mark(void) { measured.ticks[++marks] = NOW(); }

/* trace.c sees from this call that a run begins. */
__attribute__((noipa)) void net_start(void) { marks = 0; }

#ifdef __riscv
#define READ_STACK_POINTER "mv %0, sp"

/* QEMU knows a request by the two instructions around the break, which must share its page. */
static int ask_host(int request, const void *argument) {
  register int a0 __asm__("a0") = request;
  register const void *a1 __asm__("a1") = argument;
  __asm__ volatile(".balign 16; .option push; .option norvc;"
                   "slli x0, x0, 31; ebreak; srai x0, x0, 7; .option pop"
                   : "+r"(a0) : "r"(a1) : "memory");
  return a0;
}
#else
#define READ_STACK_POINTER "mov %0, sp"

static int ask_host(int request, const void *argument) {
  register int r0 __asm__("r0") = request;
  register const void *r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
  return r0;
}
#endif

static void save(int file, const void *data, uint32_t size) {
  const uintptr_t request[] = {(uintptr_t)file, (uintptr_t)data, size};
  ask_host(WRITE, request);
}

static inline __attribute__((always_inline)) void paint(volatile uint8_t *bytes, uint32_t size) {
  while (size--) *bytes++ = PAINT;
}

__attribute__((aligned(4))) static void fault(void) { ask_host(EXIT, 0); }

static __attribute__((noinline)) void run_all(void) {
  static const uintptr_t request[] = {(uintptr_t) "results", WRITE_BINARY, 7};
  const int file = ask_host(OPEN, request);
  volatile uint8_t *top;
  __asm__ volatile(READ_STACK_POINTER : "=r"(top));
  paint(guard_below, GUARD_BYTES);
  paint(guard_above, GUARD_BYTES);
  for (uint32_t run = 0; run < RUNS; run++) {
    paint(outputs, OUTPUT_BYTES);
    paint(top - STACK_BYTES, STACK_BYTES);
    net_start();
    measured.ticks[0] = NOW();
    RUN_NET(inputs + run * INPUT_BYTES, outputs);
    measured.ticks[MARKS + 1] = NOW();
    uint32_t used = STACK_BYTES;
    while (used > measured.stack_bytes && top[-(int32_t)used] == PAINT) used--;
    measured.stack_bytes = used;
    save(file, outputs, OUTPUT_BYTES);
  }
  for (uint32_t i = 0; i < GUARD_BYTES; i++)
    measured.damaged_guard_bytes += (guard_below[i] != PAINT) + (guard_above[i] != PAINT);
  save(file, &measured, sizeof measured);
}

#ifdef __riscv
static void start(void) {
  run_all();
  ask_host(EXIT, (const void *)SUCCESS);
}

__attribute__((section(".vectors"), naked)) void reset(void) {
  __asm__(".option arch, +zicsr; li sp, %0; la t0, %1; csrw mtvec, t0; tail %2"
          : : "i"(STACK_TOP), "i"(fault), "i"(start));
}
#else
void reset(void) {
#ifdef __ARM_FP
  REGISTER(0xE000ED88) |= 15 << 20; /* Switches on the floating-point unit, and Helium. */
#endif
#if TIMER_COUNTS_UP
  REGISTER(0xE000ED14) |= 1 << 19; /* Switches on low-overhead loops. */
#else
  REGISTER(TIMER + 8) = REGISTER(TIMER + 4) = ~0u;
  REGISTER(TIMER) = 1;
#endif
  __asm__ volatile("dsb; isb");
  run_all();
  ask_host(EXIT, (const void *)SUCCESS);
}

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {
    (void (*)(void))STACK_TOP, reset, fault, fault};
#endif
