=========================== ======= ==== ===== =========== === =========
Case                        ms      Peer Ratio 1→2 threads MB  Peer's MB
=========================== ======= ==== ===== =========== === =========
grad rosenbrock 10          0.00588 jax  7.64  0.94        0.1 5.8
grad rosenbrock 100000      1.16    jax  1.08  0.67        1.7 7.9
grad predator_prey 4        0.0362  jax  8.51  0.96        2.8 16.4
grad morse_cluster 192      0.131   jax  3.73  0.96        0.2 16.7
grad logistic_regression 20 0.0679  jax  1.60  0.87        0.4 11.6
grad wave_packet 1000000    11.1    jax  4.66  1.79        8.1 21.4
hessian rosenbrock 100      0.123   jax  1.57  0.98        0.8 6.8
hessian morse_cluster 39    0.198   jax  4.53  0.99        0.7 23.9
**Geometric mean**                       3.30
=========================== ======= ==== ===== =========== === =========
