"""From what the device recorded to what the reply says."""
