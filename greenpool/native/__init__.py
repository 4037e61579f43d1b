"""System calls, buffers and atomics for the compiled modules."""
