/* AddressSanitizer sees only the ends of what malloc returns. These tell it the bounds inside
   blocks that we reuse or share. In any other build they do nothing. */
#pragma once

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define OWL_FENCED 1
#define owl_forbid(start, size) __asan_poison_memory_region(start, size)
#define owl_allow(start, size) __asan_unpoison_memory_region(start, size)
#else
#define OWL_FENCED 0
#define owl_forbid(start, size) ((void)0)
#define owl_allow(start, size) ((void)0)
#endif
