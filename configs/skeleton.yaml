# msbrnn train --config actoms --config skeleton --data.features=DIR --data.fps=15 ...
# After another config: the features are Kinect's 20 joints in 3D, hip first.
points:
  dimensions: 3
  origin: 0
  parts: [[1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11], [12, 13, 14, 15, 16, 17, 18, 19]]
