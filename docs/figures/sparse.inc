============================= ===== ========= ===== =========== ==== =========
Case                          ms    Peer      Ratio 1→2 threads MB   Peer's MB
============================= ===== ========= ===== =========== ==== =========
Jacobian, Bratu 100x100       0.165 casadi-sx 3.94  0.93        9.6  0.5
Jacobian, Brusselator 2x71x71 0.208 casadi-sx 3.33  1.13        11.7 0.6
Hessian, Rosenbrock 10000     0.231 casadi-mx 2.08  0.85        3.3  0.4
Hessian, cart-pole 5x2000     1.38  casadi-mx 0.91  0.86        5.7  0.3
**Geometric mean**                            2.23
============================= ===== ========= ===== =========== ==== =========
