============== =============== ===== ====== ===== ======
Group          Against         Mean  Target Worst Target
============== =============== ===== ====== ===== ======
``conv``       torch, jax      1.88  1.50   1.05  1.00
``odd-conv``   torch, jax      2.10  1.50   1.24  1.00
``pool``       torch           2.34  1.50   1.57  1.00
``odd-pool``   torch           2.84  1.50   1.45  1.00
``maths``      numpy, torch    1.61  1.20   0.91  0.85
``odd-maths``  numpy, torch    2.09  1.20   0.79  0.85
``eager``      autograd, torch 1.75  1.50   0.96  0.90
``compiled``   jax             2.43  2.00   1.19  0.90
``first-call`` jax             22.76 20.00  4.65  4.00
``train``      torch, jax      2.13  1.70   1.71  1.20
============== =============== ===== ====== ===== ======
