/* The elementary functions of vectors, each within 4 ulp. `doubts` is for `rarely`.
 *
 * A lane's result depends on that lane alone. AVX2 and AVX-512 must round alike too, since an
 * array's size chooses between them. */
#ifndef OWL_ELEMENTARY_H
#define OWL_ELEMENTARY_H

#include "exponential.h"
#include "hyperbolic.h"
#include "power.h"
#include "roots.h"
#include "trigonometry.h"

#endif
