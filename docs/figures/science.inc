============================== ====== ====== ===== =========== ==== =========
Case                           ms     Peer   Ratio 1→2 threads MB   Peer's MB
============================== ====== ====== ===== =========== ==== =========
Gaussian mixture, 1000 points  1.70   jax    2.14  1.87        6.8  51.8
bundle adjustment, 31843 rays  9.84   casadi 2.96  1.55        23.2 8.3
robot arm, 7 joints            0.0115 casadi 1.04  1.27        1.1  0.1
Gaussian process, 300 points   3.89   torch  2.07  1.43        7.2  17.4
regression, 5000 in 100 groups 0.0828 jax    1.44  0.98        0.3  27.6
Lennard-Jones, 2048 atoms      1.94   jax    1.41  1.25        7.2  26.4
phase retrieval, 4x128x128     3.12   jax    1.27  1.69        5.9  18.0
**Geometric mean**                           1.66
============================== ====== ====== ===== =========== ==== =========
