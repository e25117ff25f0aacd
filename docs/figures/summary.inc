============== =============== ===== ====== ===== ======
Group          Against         Mean  Target Worst Target
============== =============== ===== ====== ===== ======
``conv``       torch, jax      1.69  1.50   1.08  1.00
``odd-conv``   torch, jax      2.09  1.50   1.23  1.00
``pool``       torch           2.12  1.50   1.29  1.00
``odd-pool``   torch           2.49  1.50   1.40  1.00
``maths``      numpy, torch    1.62  1.20   1.00  0.85
``odd-maths``  numpy, torch    2.17  1.20   0.90  0.85
``eager``      autograd, torch 1.93  1.50   1.32  0.90
``compiled``   jax             4.21  2.00   1.58  0.90
``first-call`` jax             24.91 20.00  5.15  4.00
``train``      torch, jax      2.40  1.70   1.69  1.20
============== =============== ===== ====== ===== ======
