=========================== ==== ==== ===== =========== === =========
Case                        ms   Peer Ratio 1→2 threads MB  Peer's MB
=========================== ==== ==== ===== =========== === =========
grad rosenbrock 10          3.00 jax  37.91 1.03        0.1 8.3
grad rosenbrock 100000      4.01 jax  31.83 1.07        1.7 7.5
grad predator_prey 4        74.2 jax  5.18  1.20        3.0 18.5
grad morse_cluster 192      4.77 jax  52.29 0.89        0.2 18.1
grad logistic_regression 20 4.38 jax  43.05 0.99        0.4 12.5
grad wave_packet 1000000    13.6 jax  11.46 1.66        8.1 22.5
hessian rosenbrock 100      7.88 jax  25.09 0.90        1.2 6.8
hessian morse_cluster 39    11.6 jax  42.36 0.96        1.0 22.2
**Geometric mean**                    25.37
=========================== ==== ==== ===== =========== === =========
