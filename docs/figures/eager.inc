=========================== ===== ===== ===== =========== ==== =========
Case                        ms    Peer  Ratio 1→2 threads MB   Peer's MB
=========================== ===== ===== ===== =========== ==== =========
grad rosenbrock 10          0.415 torch 1.32  0.89        0.1  0.0
grad rosenbrock 100000      2.75  torch 1.66  1.26        8.1  14.4
grad predator_prey 4        25.3  torch 2.07  1.16        0.8  2.0
grad morse_cluster 192      0.699 torch 1.74  0.90        0.5  1.1
grad logistic_regression 20 0.507 torch 1.40  0.98        0.3  0.1
grad wave_packet 1000000    31.4  torch 1.96  1.84        80.1 152.1
hessian rosenbrock 100      2.30  torch 4.04  0.96        0.9  1.6
hessian morse_cluster 39    4.39  torch 2.19  0.95        1.1  1.8
**Geometric mean**                      1.93
=========================== ===== ===== ===== =========== ==== =========
