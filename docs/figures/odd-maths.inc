======================= ====== ===== ===== ========== =========== ==== =========
Case                    ms     Peer  Ratio Of limit   1→2 threads MB   Peer's MB
======================= ====== ===== ===== ========== =========== ==== =========
exp half -inf float32   0.290  numpy 1.81  22% memory 0.67        1.3  1.2
exp signed, 50k float32 0.0630 numpy 1.39  10% memory 0.58        0.3  0.2
sigmoid signed float32  0.222  torch 3.08  29% memory 1.29        1.3  2.5
log wide float32        0.241  torch 1.29  26% memory 0.89        1.3  2.5
cos wide float32        0.347  torch 1.83  18% memory 0.64        1.3  2.5
tanh signed, 5M float32 3.79   torch 1.39  63% memory 1.32        20.1 40.1
pow signed float32      1.01   torch 2.54  11% memory 1.18        1.3  2.5
exp half -inf float64   0.568  numpy 11.32 30% memory 0.77        2.5  2.4
exp signed, 50k float64 0.134  torch 0.90  11% memory 0.64        0.5  0.9
sigmoid signed float64  0.607  torch 2.15  28% memory 1.23        2.5  4.9
log wide float64        0.446  torch 1.59  38% memory 1.28        2.5  5.0
cos wide float64        0.426  torch 1.61  40% memory 1.29        2.5  4.9
tanh signed, 5M float64 6.49   numpy 5.60  71% memory 1.96        40.1 39.8
pow signed float64      1.38   torch 2.58  16% memory 1.91        2.5  4.9
**Geometric mean**                   2.17
======================= ====== ===== ===== ========== =========== ==== =========
