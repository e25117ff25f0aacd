================== ====== ===== ===== ========== =========== === =========
Case               ms     Peer  Ratio Of limit   1→2 threads MB  Peer's MB
================== ====== ===== ===== ========== =========== === =========
exp float32        0.478  torch 1.58  19% memory 1.68        4.4 8.1
log float32        0.599  torch 1.72  16% memory 1.75        4.4 8.2
sin float32        0.711  torch 1.69  13% memory 1.67        4.4 8.2
tanh float32       0.659  torch 4.07  14% memory 1.76        4.4 8.2
sigmoid float32    0.747  torch 1.47  12% memory 1.78        4.4 8.2
sum float32        0.0585 torch 1.03  73% memory 1.58        0.1 0.2
pow float32        2.00   torch 2.64  10% memory 1.89        4.4 8.1
add float32        0.187  torch 1.64  50% memory 1.68        4.4 8.1
dot float32        3.11   torch 1.05  119% FMA   1.93        1.5 3.4
exp float64        1.36   torch 1.09  44% memory 1.83        8.1 16.5
log float64        1.39   torch 1.37  44% memory 1.75        8.1 16.5
sin float64        1.83   torch 1.32  33% memory 1.88        8.1 16.5
tanh float64       1.55   torch 2.76  39% memory 1.86        8.1 16.5
sigmoid float64    2.21   torch 1.36  27% memory 1.59        8.1 16.5
sum float64        0.109  torch 1.12  86% memory 4.35        0.1 0.2
pow float64        5.47   torch 2.27  26% memory 1.67        8.1 16.5
add float64        0.763  torch 0.94  76% memory 1.91        8.1 16.5
dot float64        7.58   numpy 1.12  97% FMA    1.70        2.6 4.4
**Geometric mean**              1.55
================== ====== ===== ===== ========== =========== === =========
