=========================== ==== ==== ===== =========== === =========
Case                        ms   Peer Ratio 1→2 threads MB  Peer's MB
=========================== ==== ==== ===== =========== === =========
grad rosenbrock 10          1.69 jax  25.95 0.99        0.0 9.2
grad rosenbrock 100000      2.52 jax  17.71 0.97        1.7 11.5
grad predator_prey 4        11.9 jax  12.65 0.99        0.7 16.8
grad morse_cluster 192      2.40 jax  41.69 0.99        0.2 15.8
grad logistic_regression 20 2.58 jax  25.90 0.97        0.9 11.5
grad wave_packet 1000000    6.11 jax  9.52  1.55        8.1 22.4
hessian rosenbrock 100      3.11 jax  22.31 0.99        1.2 10.3
hessian morse_cluster 39    5.32 jax  30.99 1.00        1.1 23.4
**Geometric mean**                    21.23
=========================== ==== ==== ===== =========== === =========
