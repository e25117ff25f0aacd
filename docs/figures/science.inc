============================== ====== ====== ===== =========== === =========
Case                           ms     Peer   Ratio 1→2 threads MB  Peer's MB
============================== ====== ====== ===== =========== === =========
Gaussian mixture, 1000 points  1.61   jax    1.99  1.68        6.4 50.7
bundle adjustment, 31843 rays  2.98   jax    13.54 2.32        8.7 118.2
robot arm, 7 joints            0.0114 casadi 1.73  0.98        1.1 0.1
Gaussian process, 300 points   5.92   torch  1.44  1.42        7.0 15.4
regression, 5000 in 100 groups 0.130  jax    1.40  0.98        0.3 26.7
Lennard-Jones, 2048 atoms      2.06   jax    1.06  1.31        7.2 26.4
phase retrieval, 4x128x128     2.06   jax    1.48  1.51        5.2 21.9
**Geometric mean**                           2.04
============================== ====== ====== ===== =========== === =========
