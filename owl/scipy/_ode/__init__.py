"""``solve_ivp`` and ``odeint``, with the derivatives of the exact solution."""
