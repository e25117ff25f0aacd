=========================== ==== ==== ===== =========== === =========
Case                        ms   Peer Ratio 1→2 threads MB  Peer's MB
=========================== ==== ==== ===== =========== === =========
grad rosenbrock 10          2.96 jax  36.45 1.05        0.1 7.3
grad rosenbrock 100000      5.09 jax  23.05 0.92        1.7 7.8
grad predator_prey 4        79.3 jax  5.15  0.95        3.0 18.4
grad morse_cluster 192      4.82 jax  53.68 1.06        0.3 17.1
grad logistic_regression 20 5.06 jax  41.23 0.93        0.4 12.3
grad wave_packet 1000000    15.5 jax  12.22 1.50        8.1 21.8
hessian rosenbrock 100      7.92 jax  23.88 0.97        1.2 8.7
hessian morse_cluster 39    11.0 jax  53.02 1.06        1.1 24.0
**Geometric mean**                    24.91
=========================== ==== ==== ===== =========== === =========
