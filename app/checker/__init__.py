"""OpenCL C in, instrumented OpenCL C and a table of sites out; records in, findings out. No device."""
