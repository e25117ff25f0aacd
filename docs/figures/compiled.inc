=========================== ======= ==== ===== =========== === =========
Case                        ms      Peer Ratio 1→2 threads MB  Peer's MB
=========================== ======= ==== ===== =========== === =========
grad rosenbrock 10          0.00537 jax  6.92  1.03        0.1 5.7
grad rosenbrock 100000      0.644   jax  1.19  1.23        1.7 7.3
grad predator_prey 4        0.0392  jax  1.64  0.49        2.9 16.4
grad morse_cluster 192      0.0998  jax  2.30  0.80        0.3 15.8
grad logistic_regression 20 0.0525  jax  1.37  0.93        0.4 11.6
grad wave_packet 1000000    10.1    jax  4.76  1.87        8.1 21.5
hessian rosenbrock 100      0.125   jax  1.57  0.95        0.8 6.8
hessian morse_cluster 39    0.201   jax  3.76  0.99        0.7 22.4
**Geometric mean**                       2.43
=========================== ======= ==== ===== =========== === =========
