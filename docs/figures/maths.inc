================== ===== ===== ===== ========== =========== === =========
Case               ms    Peer  Ratio Of limit   1→2 threads MB  Peer's MB
================== ===== ===== ===== ========== =========== === =========
exp float32        0.348 torch 1.25  78% memory 1.48        4.1 4.1
log float32        0.402 torch 1.29  67% memory 1.77        4.1 4.1
sin float32        0.367 torch 1.89  74% memory 1.86        4.1 4.1
tanh float32       0.517 torch 1.21  52% memory 1.77        4.1 4.2
sigmoid float32    0.503 torch 1.84  54% memory 1.79        4.1 4.1
sum float32        0.156 torch 1.12  85% memory 1.60        0.1 0.2
pow float32        0.664 numpy 4.61  62% memory 2.00        4.1 4.0
add float32        0.377 torch 1.15  71% memory 1.78        4.1 4.1
dot float32        2.29  torch 1.11  53% FMA    1.40        1.7 1.9
exp float64        0.947 torch 1.67  64% memory 1.82        8.1 16.1
log float64        1.19  torch 1.91  51% memory 2.36        8.1 16.2
sin float64        0.899 torch 1.93  67% memory 1.81        8.1 16.2
tanh float64       1.34  torch 1.95  45% memory 2.03        8.1 16.2
sigmoid float64    1.46  torch 1.65  41% memory 1.96        8.1 16.2
sum float64        0.335 torch 1.12  78% memory 1.91        0.1 0.2
pow float64        1.94  torch 4.40  68% memory 2.15        8.1 16.1
add float64        0.781 torch 1.40  80% memory 2.53        8.1 16.1
dot float64        5.86  torch 0.91  41% FMA    1.90        2.8 6.2
**Geometric mean**             1.61
================== ===== ===== ===== ========== =========== === =========
