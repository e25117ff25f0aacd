"""``solve_ivp`` and ``odeint``, with the derivatives of the exact solution.

`ivp` and `odeint` pose a `problem`, which the `primitives` solve. Their rules pose further problems
(`sensitivities`), or run the `adjoint`. Their decompositions are loops: `marching` takes the steps
of an `explicit` method or of `radau`, and `crossings` attends to the `switches` on the way,
and to the `hidden` ones.
"""

from owl.scipy._ode import ivp, odeint  # noqa: F401
