#if defined(__x86_64__)
#define LANES 16
#define REGISTERS 32
#define TARGET __attribute__((target("avx512f,avx512dq,avx2,fma,bmi")))
#define LANE_SIGNS(mask) __builtin_ia32_cvtd2mask512(mask)
#define EXPORTED(name) name##_avx512
#include "kernel.h"

int usable_avx512(void) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq");
}
#endif
