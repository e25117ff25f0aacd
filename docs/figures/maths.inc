================== ===== ===== ===== ========== =========== === =========
Case               ms    Peer  Ratio Of limit   1→2 threads MB  Peer's MB
================== ===== ===== ===== ========== =========== === =========
exp float32        0.411 torch 1.18  63% memory 1.46        4.1 8.1
log float32        0.542 torch 1.46  48% memory 1.21        4.1 8.1
sin float32        0.886 torch 1.47  29% memory 0.77        4.1 8.1
tanh float32       0.958 torch 1.48  27% memory 0.97        4.1 8.1
sigmoid float32    1.09  torch 1.73  24% memory 0.87        4.1 8.1
sum float32        0.454 torch 1.04  29% memory 0.64        0.1 0.2
pow float32        1.38  numpy 2.25  29% memory 1.14        4.1 4.0
add float32        0.405 torch 2.03  68% memory 1.59        4.1 8.1
dot float32        4.20  torch 1.14  36% FMA    1.16        1.7 2.9
exp float64        1.91  torch 1.18  28% memory 0.94        8.1 16.1
log float64        1.36  torch 2.15  39% memory 1.40        8.1 16.2
sin float64        1.13  torch 1.76  47% memory 1.62        8.1 16.2
tanh float64       1.24  torch 1.93  43% memory 1.86        8.1 16.2
sigmoid float64    1.36  torch 1.90  39% memory 1.79        8.1 16.2
sum float64        0.343 torch 1.75  73% memory 1.65        0.1 0.2
pow float64        2.18  numpy 3.80  55% memory 1.75        8.1 8.0
add float64        1.01  torch 1.48  53% memory 1.51        8.1 16.1
dot float64        6.75  numpy 1.00  44% FMA    1.44        2.8 3.7
**Geometric mean**             1.62
================== ===== ===== ===== ========== =========== === =========
