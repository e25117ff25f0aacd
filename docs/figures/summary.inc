============== =============== ===== ====== ===== ======
Group          Against         Mean  Target Worst Target
============== =============== ===== ====== ===== ======
``conv``       torch, jax      1.69  1.50   1.08  1.00
``odd-conv``   torch, jax      1.96  1.50   1.00  1.00
``pool``       torch           2.85  1.50   1.36  1.00
``odd-pool``   torch           1.61  1.50   1.14  1.00
``maths``      numpy, torch    1.36  1.20   0.75  0.85
``odd-maths``  numpy, torch    1.91  1.20   0.59  0.85
``eager``      autograd, torch 1.78  1.50   1.26  0.90
``compiled``   jax             3.30  2.00   1.08  0.90
``first-call`` jax             25.37 20.00  5.18  4.00
``train``      torch, jax      2.73  1.70   2.16  1.20
============== =============== ===== ====== ===== ======
