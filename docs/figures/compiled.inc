=========================== ======= ==== ===== =========== === =========
Case                        ms      Peer Ratio 1→2 threads MB  Peer's MB
=========================== ======= ==== ===== =========== === =========
grad rosenbrock 10          0.00224 jax  5.74  1.01        0.0 6.5
grad rosenbrock 100000      0.157   jax  1.29  1.91        1.7 8.1
grad predator_prey 4        0.00793 jax  3.89  1.01        0.7 15.9
grad morse_cluster 192      0.0390  jax  2.17  1.05        0.2 13.7
grad logistic_regression 20 0.0162  jax  1.77  0.99        0.5 12.2
grad wave_packet 1000000    4.05    jax  3.91  1.90        8.1 21.2
hessian rosenbrock 100      0.0441  jax  1.25  0.90        0.8 7.4
hessian morse_cluster 39    0.0612  jax  3.62  1.14        0.7 22.2
**Geometric mean**                       2.58
=========================== ======= ==== ===== =========== === =========
