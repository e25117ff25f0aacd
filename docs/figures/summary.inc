=================== ================== ===== =====
Group               Against            Mean  Worst
=================== ================== ===== =====
``science``         jax, torch, casadi 1.93  1.05
``scan``            jax, casadi        2.56  1.37
``for``             jax, casadi        2.43  1.31
``scan-first-call`` jax                24.73 9.25
``for-first-call``  jax                1.62  0.34
``odes``            diffrax, casadi    1.89  1.29
``sparse``          casadi             2.23  0.91
``conv``            torch, jax         1.96  1.18
``odd-conv``        torch, jax         2.23  0.92
``pool``            torch              2.85  1.40
``odd-pool``        torch              3.10  1.41
``maths``           numpy, torch       1.34  0.89
``odd-maths``       numpy, torch       1.94  0.85
``eager``           autograd, torch    1.70  1.11
``compiled``        jax                2.58  1.25
``first-call``      jax                21.23 9.52
``train``           torch, jax         1.86  1.47
=================== ================== ===== =====
