======================= ====== ===== ===== ========== =========== ==== =========
Case                    ms     Peer  Ratio Of limit   1→2 threads MB   Peer's MB
======================= ====== ===== ===== ========== =========== ==== =========
exp half -inf float32   0.127  numpy 4.15  50% memory 1.56        1.3  1.2
exp signed, 50k float32 0.0360 torch 0.79  15% memory 0.94        0.3  0.5
sigmoid signed float32  0.137  torch 2.03  46% memory 1.68        1.3  1.3
log wide float32        0.150  torch 1.54  42% memory 1.43        1.3  2.5
cos wide float32        0.177  torch 2.07  36% memory 1.33        1.3  1.3
tanh signed, 5M float32 2.61   torch 1.53  85% memory 1.87        20.1 40.1
pow signed float32      0.494  torch 1.95  23% memory 1.87        1.3  2.5
exp half -inf float64   0.266  torch 14.39 58% memory 1.60        2.5  4.9
exp signed, 50k float64 0.0617 torch 1.05  19% memory 1.29        0.5  0.5
sigmoid signed float64  0.356  torch 1.67  44% memory 1.71        2.5  4.9
log wide float64        0.331  torch 1.38  47% memory 1.72        2.5  5.0
cos wide float64        0.325  torch 1.36  48% memory 1.31        2.5  4.9
tanh signed, 5M float64 6.39   numpy 5.60  76% memory 1.94        40.1 39.8
pow signed float64      1.51   torch 1.79  15% memory 1.80        2.5  4.9
**Geometric mean**                   2.09
======================= ====== ===== ===== ========== =========== ==== =========
