#if defined(__x86_64__)
#define LANES 8
#define REGISTERS 16
#define TARGET __attribute__((target("avx2,fma,bmi")))
#define LANE_SIGNS(mask) __builtin_ia32_movmskps256((vec)(mask))
#define EXPORTED(name) name##_avx2
#include "kernel.h"

int usable_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi");
}
#endif
