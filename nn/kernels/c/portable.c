/* SSE2 on x86-64 and NEON on ARM. The tests also build it with AVX-512's shape. */
#ifndef LANES
#define LANES 4
#if defined(__aarch64__)
#define REGISTERS 32
#else
#define REGISTERS 16
#endif
#endif
#define TARGET
#define EXPORTED(name) name##_portable
#include "kernel.h"

int usable_portable(void) { return 1; }
