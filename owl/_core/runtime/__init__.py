"""What every kernel runs on: jobs, threads, memory, and the executor of programs."""
