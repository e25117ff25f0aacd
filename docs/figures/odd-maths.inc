======================= ====== ===== ===== ========== =========== ==== =========
Case                    ms     Peer  Ratio Of limit   1→2 threads MB   Peer's MB
======================= ====== ===== ===== ========== =========== ==== =========
exp half -inf float32   0.142  numpy 3.22  39% memory 1.07        1.3  1.2
exp signed, 50k float32 0.0237 torch 1.28  31% memory 1.09        0.3  0.5
sigmoid signed float32  0.200  torch 1.58  28% memory 1.36        1.3  1.3
log wide float32        0.161  torch 1.01  35% memory 1.48        1.3  2.5
cos wide float32        0.169  torch 1.71  33% memory 1.33        1.3  1.3
tanh signed, 5M float32 2.53   torch 1.21  67% memory 1.89        20.1 40.1
pow signed float32      0.605  torch 1.97  17% memory 1.59        1.3  2.5
exp half -inf float64   0.259  torch 15.29 55% memory 1.66        2.5  4.9
exp signed, 50k float64 0.0859 torch 0.59  17% memory 0.93        0.5  0.5
sigmoid signed float64  0.413  torch 1.48  34% memory 1.77        2.5  4.9
log wide float64        0.302  torch 1.32  47% memory 1.74        2.5  5.0
cos wide float64        0.267  torch 1.68  53% memory 1.47        2.5  4.9
tanh signed, 5M float64 6.38   numpy 5.41  68% memory 1.88        40.1 39.9
pow signed float64      1.41   torch 1.95  15% memory 1.74        2.5  4.9
**Geometric mean**                   1.91
======================= ====== ===== ===== ========== =========== ==== =========
