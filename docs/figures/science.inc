============================== ======= ====== ===== =========== === =========
Case                           ms      Peer   Ratio 1→2 threads MB  Peer's MB
============================== ======= ====== ===== =========== === =========
Gaussian mixture, 1000 points  0.966   jax    2.02  1.78        6.8 43.2
bundle adjustment, 31843 rays  2.44    casadi 8.21  2.06        8.7 8.3
robot arm, 7 joints            0.00882 casadi 1.05  0.98        1.1 0.1
Gaussian process, 300 points   2.46    torch  1.82  1.46        6.5 17.8
regression, 5000 in 100 groups 0.0774  jax    1.34  0.99        0.3 29.7
Lennard-Jones, 2048 atoms      1.43    jax    1.60  1.36        7.2 26.3
phase retrieval, 4x128x128     1.44    jax    1.45  1.86        5.9 21.9
**Geometric mean**                            1.93
============================== ======= ====== ===== =========== === =========
