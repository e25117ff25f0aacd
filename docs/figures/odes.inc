========================= ==== =============== ===== =========== === =========
Case                      ms   Peer            Ratio 1→2 threads MB  Peer's MB
========================= ==== =============== ===== =========== === =========
predators, 4 parameters   1.31 diffrax-forward 2.16  0.99        0.9 102.9
Robertson, stiff          6.02 casadi-forward  2.40  0.99        1.4 0.1
spreading, 200 parameters 3.84 diffrax-reverse 1.29  1.05        1.1 219.0
**Geometric mean**                             1.89
========================= ==== =============== ===== =========== === =========
