=========================== ==== ==== ===== =========== === =========
Case                        ms   Peer Ratio 1→2 threads MB  Peer's MB
=========================== ==== ==== ===== =========== === =========
grad rosenbrock 10          2.56 jax  36.01 0.98        0.1 5.9
grad rosenbrock 100000      3.54 jax  22.91 1.14        1.7 7.5
grad predator_prey 4        78.0 jax  4.65  1.02        3.1 18.6
grad morse_cluster 192      4.66 jax  48.54 0.96        0.3 17.2
grad logistic_regression 20 4.23 jax  36.39 1.00        0.4 12.5
grad wave_packet 1000000    12.9 jax  11.94 1.60        8.1 21.7
hessian rosenbrock 100      7.88 jax  22.65 1.01        1.2 10.2
hessian morse_cluster 39    10.5 jax  39.20 0.99        1.1 24.3
**Geometric mean**                    22.76
=========================== ==== ==== ===== =========== === =========
