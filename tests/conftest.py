import os

# Set before torch loads, and inherited by subprocesses: tests run side by side, and their networks are tiny.
os.environ.setdefault("OMP_NUM_THREADS", "1")
