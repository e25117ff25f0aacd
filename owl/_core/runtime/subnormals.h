/* Have this thread round subnormal results to zero for a while. Operands are read as they are.
 *
 * Intel's cores take over a hundred cycles for an instruction that makes such a number. ARM's make
 * them at full speed, and their mode would flush the operands too, so it is left alone. */
#ifndef OWL_SUBNORMALS_H
#define OWL_SUBNORMALS_H

/* Turn that on or off, and tell which it was. */
static inline int owl_swap_flushing(int is_on) {
#ifdef __x86_64__
    enum { FLUSH_TO_ZERO = 1 << 15 };
    unsigned mode;
    __asm__ volatile("stmxcsr %0" : "=m"(mode)::"memory");
    const int was_on = (mode & FLUSH_TO_ZERO) != 0;
    mode ^= FLUSH_TO_ZERO;
    if (was_on != is_on) __asm__ volatile("ldmxcsr %0" ::"m"(mode) : "memory");
    return was_on;
#else
    (void)is_on;
    return 0;
#endif
}

#endif
