=========================== ===== ===== ===== =========== ==== =========
Case                        ms    Peer  Ratio 1→2 threads MB   Peer's MB
=========================== ===== ===== ===== =========== ==== =========
grad rosenbrock 10          0.484 torch 0.96  0.77        0.1  0.0
grad rosenbrock 100000      3.11  torch 1.76  1.19        8.1  16.8
grad predator_prey 4        22.9  torch 1.50  1.10        0.8  1.9
grad morse_cluster 192      0.528 torch 2.31  1.00        0.5  0.9
grad logistic_regression 20 0.543 torch 1.42  1.03        0.3  0.1
grad wave_packet 1000000    32.4  torch 1.49  1.93        80.1 184.1
hessian rosenbrock 100      3.17  torch 3.29  0.93        0.9  1.5
hessian morse_cluster 39    4.53  torch 2.16  1.00        1.1  1.8
**Geometric mean**                      1.75
=========================== ===== ===== ===== =========== ==== =========
