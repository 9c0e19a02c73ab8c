"""Building, checking, caching and running TensorRT engines. TensorRT is imported only on use."""
