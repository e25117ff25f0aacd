=================== ================== ===== =====
Group               Against            Mean  Worst
=================== ================== ===== =====
``science``         jax, torch, casadi 2.04  1.06
``scan``            jax, casadi        2.61  1.50
``for``             jax, casadi        2.58  1.40
``scan-first-call`` jax                23.03 9.27
``for-first-call``  jax                1.62  0.34
``odes``            diffrax, casadi    1.89  1.29
``sparse``          casadi             2.23  0.91
``onnx``            onnxruntime        1.32  1.05
``conv``            torch, jax         1.99  1.02
``odd-conv``        torch, jax         2.23  0.92
``pool``            torch              2.85  1.40
``odd-pool``        torch              3.10  1.41
``maths``           numpy, torch       1.55  0.94
``odd-maths``       numpy, torch       1.94  0.85
``eager``           autograd, torch    1.70  1.11
``compiled``        jax                2.58  1.25
``first-call``      jax                21.23 9.52
``train``           torch, jax         2.00  1.57
``networks``        torch, jax         1.59  1.16
=================== ================== ===== =====
