"""Timings beside a tuned PyTorch + OpenCV pipeline. See docs/performance.md."""
