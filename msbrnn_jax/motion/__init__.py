"""Optical flow, pixel trajectories, the tracker and the four views: pure functions of frames."""
