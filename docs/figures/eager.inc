=========================== ===== ======== ===== =========== ==== =========
Case                        ms    Peer     Ratio 1→2 threads MB   Peer's MB
=========================== ===== ======== ===== =========== ==== =========
grad rosenbrock 10          0.575 torch    1.26  0.93        0.1  0.0
grad rosenbrock 100000      3.17  torch    1.62  0.99        8.1  15.3
grad predator_prey 4        42.9  torch    1.51  0.97        0.7  1.8
grad morse_cluster 192      1.18  torch    1.47  0.89        0.5  1.1
grad logistic_regression 20 0.545 autograd 1.84  1.14        0.3  0.1
grad wave_packet 1000000    29.7  torch    1.63  1.89        80.1 160.1
hessian rosenbrock 100      2.96  torch    3.44  0.98        0.9  1.3
hessian morse_cluster 39    5.11  torch    2.16  1.02        1.1  1.6
**Geometric mean**                         1.78
=========================== ===== ======== ===== =========== ==== =========
