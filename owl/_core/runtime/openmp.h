/* The few OpenMP calls that owl makes, with serial stand-ins for a build without OpenMP. */
#ifdef _OPENMP
#include <omp.h>
#define OWL_OPENMP 1
#else
#define OWL_OPENMP 0
#define omp_get_max_threads() 1
#define omp_get_num_procs() 1
#define omp_set_num_threads(n) ((void)(n))
#endif

#ifdef OWL_OPENMP_PAUSES
#define owl_release_threads() ((void)omp_pause_resource_all(omp_pause_soft))
#else
#define owl_release_threads() ((void)0)
#endif

/* Take the next number of a counter that threads share. */
#define owl_claim(counter) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED)

/* OpenMP gives each calling thread a team of its own. */
typedef struct {
    int size, limit;
    int misses;        /* loops in a row that ended before any helper came */
    double spell;      /* nanoseconds of work since the last long pause */
    double idle_since; /* when the last of it ended */
} owl_team;

static _Thread_local owl_team owl_own_team;
