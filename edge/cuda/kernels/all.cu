// The one translation unit. It needs no header from the toolkit, and stays within C++14 for CUDA 10.2.
// Compile it with --fmad=false: the kernels repeat numpy's float32 steps, and so give the same bits.
#include "decode.cu"
#include "letterbox.cu"
#include "nms.cu"
