/* The instruction sets that this build holds, and whether this CPU runs them. */
#include "routines.h"

typedef struct {
    const char *name;
    int supported;
    const owl_routines *float32, *float64;
} owl_target;

extern const owl_routines owl_emulated512_32, owl_emulated512_64;
extern const owl_routines owl_baseline_32, owl_baseline_64;
extern const owl_routines owl_avx2_32, owl_avx2_64;
extern const owl_routines owl_avx512_32, owl_avx512_64;

/* The target at `level`, where higher is faster. It is all zero if the build lacks it. */
static owl_target owl_target_at(int level) {
#ifdef OWL_EMULATES_512
    if (level == 0) return (owl_target){"emulated512", 1, &owl_emulated512_32, &owl_emulated512_64};
#endif
    if (level == 1) return (owl_target){"baseline", 1, &owl_baseline_32, &owl_baseline_64};
#ifdef OWL_X86_64
    int avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    int avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                 __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    if (level == 2) return (owl_target){"avx2", avx2, &owl_avx2_32, &owl_avx2_64};
    if (level == 3) return (owl_target){"avx512", avx512, &owl_avx512_32, &owl_avx512_64};
#endif
    return (owl_target){0};
}
