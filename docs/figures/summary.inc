=================== ================== ===== =====
Group               Against            Mean  Worst
=================== ================== ===== =====
``science``         jax, torch, casadi 1.66  1.04
``scan``            jax, casadi        2.60  1.58
``for``             jax, casadi        2.39  1.30
``scan-first-call`` jax                24.61 9.27
``for-first-call``  jax                1.55  0.34
``conv``            torch, jax         1.88  1.05
``odd-conv``        torch, jax         2.10  1.24
``pool``            torch              2.34  1.57
``odd-pool``        torch              2.84  1.45
``maths``           numpy, torch       1.61  0.91
``odd-maths``       numpy, torch       2.09  0.79
``eager``           autograd, torch    1.75  0.96
``compiled``        jax                2.43  1.19
``first-call``      jax                22.76 4.65
``train``           torch, jax         2.13  1.71
=================== ================== ===== =====
