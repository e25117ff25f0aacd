================== ====== ===== ===== =========== =========== === =========
Case               ms     Peer  Ratio Of limit    1→2 threads MB  Peer's MB
================== ====== ===== ===== =========== =========== === =========
exp float32        0.142  torch 1.01  98% memory  1.95        4.1 8.1
log float32        0.144  torch 1.13  96% memory  1.98        4.1 8.1
sin float32        0.138  torch 1.73  100% memory 1.86        4.1 8.1
tanh float32       0.263  torch 1.22  53% memory  1.25        4.1 8.1
sigmoid float32    0.176  torch 1.24  79% memory  1.91        4.1 8.1
sum float32        0.0658 torch 1.07  97% memory  1.93        0.1 0.2
pow float32        0.310  numpy 2.67  68% memory  1.91        4.1 4.1
add float32        0.142  torch 1.10  98% memory  2.04        4.1 8.1
dot float32        0.882  torch 0.96  78% FMA     1.94        1.7 2.9
exp float64        0.309  torch 1.17  91% memory  1.86        8.1 16.1
log float64        0.422  torch 1.34  66% memory  1.81        8.1 16.2
sin float64        0.355  torch 1.62  79% memory  1.94        8.1 16.2
tanh float64       0.447  torch 1.62  63% memory  1.92        8.1 16.2
sigmoid float64    0.453  torch 1.50  62% memory  1.86        8.1 16.2
sum float64        0.128  torch 1.01  108% memory 1.86        0.1 0.2
pow float64        0.819  numpy 3.35  53% memory  1.91        8.1 8.1
add float64        0.288  torch 1.08  98% memory  2.01        8.1 16.1
dot float64        1.98   torch 0.89  70% FMA     1.82        2.8 4.1
**Geometric mean**              1.34
================== ====== ===== ===== =========== =========== === =========
