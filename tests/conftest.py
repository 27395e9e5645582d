import os

# One thread, here and in the commands that tests start: small tensors gain nothing from more.
os.environ["OMP_NUM_THREADS"] = "1"
