"""The reports of `fencepost check`: the text, and the documents of the other formats."""
