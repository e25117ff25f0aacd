=========================== ======= ==== ===== =========== === =========
Case                        ms      Peer Ratio 1→2 threads MB  Peer's MB
=========================== ======= ==== ===== =========== === =========
grad rosenbrock 10          0.00686 jax  7.66  1.00        0.1 6.1
grad rosenbrock 100000      0.999   jax  1.58  0.84        1.7 7.6
grad predator_prey 4        0.0481  jax  7.50  0.90        2.9 18.2
grad morse_cluster 192      0.131   jax  3.40  0.90        0.3 15.8
grad logistic_regression 20 0.0378  jax  2.07  1.19        0.4 12.2
grad wave_packet 1000000    11.5    jax  4.03  1.62        8.1 21.7
hessian rosenbrock 100      0.131   jax  4.25  0.96        0.8 6.9
hessian morse_cluster 39    0.206   jax  9.07  1.01        0.7 21.5
**Geometric mean**                       4.21
=========================== ======= ==== ===== =========== === =========
