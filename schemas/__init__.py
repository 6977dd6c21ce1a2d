"""Request and reply models, and the shape rules. No OpenCL, no HTTP."""
