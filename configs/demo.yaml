# msbrnn demo
# A short run for the synthetic shopper.
chunks:
  height: 120
model:
  image_size: 32
streams:
  steps: 250
  batch: 4
temporal:
  steps: 100
  window: 32
