======================= ====== ===== ===== ========== =========== ==== =========
Case                    ms     Peer  Ratio Of limit   1→2 threads MB   Peer's MB
======================= ====== ===== ===== ========== =========== ==== =========
exp half -inf float32   0.0383 numpy 3.66  66% memory 2.26        1.3  1.3
exp signed, 50k float32 0.0103 torch 0.85  23% memory 1.24        0.3  0.5
sigmoid signed float32  0.0574 torch 1.27  44% memory 1.82        1.3  2.5
log wide float32        0.0434 torch 1.22  58% memory 2.07        1.3  1.4
cos wide float32        0.0471 torch 1.70  54% memory 1.95        1.3  2.5
tanh signed, 5M float32 1.30   torch 1.32  90% memory 2.19        20.1 40.1
pow signed float32      0.222  torch 2.75  30% memory 1.70        1.3  2.5
exp half -inf float64   0.0968 torch 12.45 93% memory 1.86        2.5  4.9
exp signed, 50k float64 0.0206 torch 0.86  23% memory 1.39        0.5  0.9
sigmoid signed float64  0.142  torch 1.47  63% memory 1.85        2.5  4.9
log wide float64        0.135  torch 1.12  66% memory 1.69        2.5  2.6
cos wide float64        0.134  torch 2.00  67% memory 1.73        2.5  4.9
tanh signed, 5M float64 3.41   numpy 4.13  96% memory 1.86        40.1 40.0
pow signed float64      0.449  torch 2.37  32% memory 1.94        2.5  4.9
**Geometric mean**                   1.94
======================= ====== ===== ===== ========== =========== ==== =========
