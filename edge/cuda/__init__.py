"""Our CUDA kernels and the driver calls around them. PyCUDA is imported only on use."""
