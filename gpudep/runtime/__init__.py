"""Where and how work runs: arrays, devices, threads, memory and progress."""
