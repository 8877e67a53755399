"""A rank that says who it is and waits. Like a PyTorch rank, it has a worker of its own."""

import multiprocessing
import os
import signal

if __name__ == "__main__":
    worker = multiprocessing.get_context("spawn").Process(target=signal.pause, daemon=True)
    worker.start()
    os.write(1, f"ready {os.environ['R']} {os.getpid()} {os.uname().nodename}\n".encode())
    os.waitpid(worker.pid, 0)
