=========================== ===== ===== ===== =========== ==== =========
Case                        ms    Peer  Ratio 1→2 threads MB   Peer's MB
=========================== ===== ===== ===== =========== ==== =========
grad rosenbrock 10          0.165 torch 1.11  0.99        0.0  0.0
grad rosenbrock 100000      1.12  torch 1.67  1.45        8.1  16.0
grad predator_prey 4        12.3  torch 1.53  1.01        0.8  2.0
grad morse_cluster 192      0.353 torch 1.52  1.01        0.5  0.9
grad logistic_regression 20 0.194 torch 1.14  0.98        0.2  0.1
grad wave_packet 1000000    19.7  torch 1.73  2.05        80.1 208.1
hessian rosenbrock 100      0.863 torch 3.94  1.00        0.8  1.5
hessian morse_cluster 39    1.71  torch 2.04  1.02        1.0  2.0
**Geometric mean**                      1.70
=========================== ===== ===== ===== =========== ==== =========
