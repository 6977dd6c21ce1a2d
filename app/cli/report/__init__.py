"""What the reports of `fencepost check` and `fencepost run` share: their entries, formats and baseline."""
