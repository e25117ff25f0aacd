================== ===== ===== ===== ========== =========== === =========
Case               ms    Peer  Ratio Of limit   1→2 threads MB  Peer's MB
================== ===== ===== ===== ========== =========== === =========
exp float32        0.289 torch 1.05  85% memory 1.67        4.1 4.1
log float32        0.319 torch 0.93  77% memory 1.53        4.1 4.1
sin float32        0.380 torch 1.58  64% memory 1.43        4.1 4.1
tanh float32       0.434 torch 1.15  57% memory 1.50        4.1 4.1
sigmoid float32    0.488 torch 1.60  50% memory 1.75        4.1 4.1
sum float32        0.140 torch 0.98  86% memory 1.75        0.1 0.2
pow float32        0.669 numpy 4.12  60% memory 1.65        4.1 4.0
add float32        0.364 torch 0.75  69% memory 1.55        4.1 4.1
dot float32        2.48  numpy 1.03  56% FMA    1.23        1.3 3.1
exp float64        0.699 torch 1.38  89% memory 1.69        8.1 16.1
log float64        1.38  torch 1.10  45% memory 1.04        8.1 16.2
sin float64        0.760 torch 1.32  82% memory 1.71        8.1 16.2
tanh float64       1.33  torch 1.77  47% memory 1.48        8.1 16.2
sigmoid float64    1.23  torch 2.13  50% memory 1.56        8.1 16.2
sum float64        0.322 torch 1.02  81% memory 1.82        0.1 0.2
pow float64        1.86  numpy 3.72  60% memory 1.53        8.1 8.0
add float64        0.730 torch 1.08  72% memory 2.25        8.1 16.1
dot float64        5.30  numpy 0.96  52% FMA    1.99        2.4 3.7
**Geometric mean**             1.36
================== ===== ===== ===== ========== =========== === =========
