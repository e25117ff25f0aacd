2 threads on Intel(R) Xeon(R) Processor @ 2.00GHz (avx512),
with Python 3.11.7, numpy 2.4.6, torch 2.13.0+cpu, jax 0.10.2, autograd 1.9.1.
The measured peak is 221 GFLOP/s in float32, and main memory moves 18 GB/s.
