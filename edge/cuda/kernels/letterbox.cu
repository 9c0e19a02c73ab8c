// Colour conversion, bilinear letterbox and normalisation in one pass, one thread a network pixel.
// The integer arithmetic is OpenCV's, so the result equals edge/letterbox.py's.
#include "shared.cuh"

constexpr int PAD_VALUE = 114;

// The two source rows or columns that a network row or column blends. The weights sum to 2048, or to 0 in
// the padding. Tables of these follow the Frame, columns first: finding them takes float64, slow on a GPU.
struct alignas(16) Tap {
    int first, second, first_weight, second_weight;
};

struct Rgb {
    int r, g, b;
};

__device__ inline int to_byte(int fixed) { return min(max(fixed >> 20, 0), 255); }

__device__ inline Rgb read_pixel(const Frame& frame, const unsigned char* __restrict__ buffer, int x, int y) {
    const unsigned char* pixel = buffer + frame.pixels_offset + y * frame.row_bytes + x * frame.bytes_per_pixel;
    if (frame.bytes_per_pixel != 1) return {pixel[2], pixel[1], pixel[0]};
    // BT.601, limited range, with 20 fractional bits.
    const unsigned char* chroma = buffer + frame.chroma_offset + (y >> 1) * frame.row_bytes + (x & ~1);
    const int luma = max(pixel[0] - 16, 0) * 1220542 + (1 << 19), u = chroma[0] - 128, v = chroma[1] - 128;
    return {to_byte(luma + 1673527 * v), to_byte(luma - 852492 * v - 409993 * u), to_byte(luma + 2116026 * u)};
}

// One source row's share of a network pixel, in quarter levels. Taps of no weight are never read, which
// saves three reads in four at 1920x1080 to 640x360.
__device__ inline Rgb blend_row(const Frame& frame, const unsigned char* __restrict__ buffer, Tap column, int y,
                                int weight) {
    if (!weight) return {0, 0, 0};
    const Rgb left = read_pixel(frame, buffer, column.first, y);
    const Rgb right = column.second_weight ? read_pixel(frame, buffer, column.second, y) : left;
    const auto blend = [&](int a, int b) {
        return ((a * column.first_weight + b * column.second_weight) >> 4) * weight >> 16;
    };
    return {blend(left.r, right.r), blend(left.g, right.g), blend(left.b, right.b)};
}

// Rounds to the nearest FP16, ties to even. For zero and positive values in FP16's normal range.
__device__ inline unsigned short to_half(float value) {
    const unsigned bits = __float_as_uint(value) - (112u << 23);
    return value == 0 ? 0 : (bits + 0xfff + (bits >> 13 & 1)) >> 13;
}

// Writes `input`: [3, height, width], RGB, 0..1, as FP16 or FP32.
// The frame comes through a slot, so that its buffer can grow without a new CUDA graph.
extern "C" __global__ void letterbox(const Frame* const* __restrict__ slot, void* __restrict__ input, int is_half,
                                     int width, int height) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    const Frame frame = **slot;
    const unsigned char* buffer = (const unsigned char*)*slot;
    const Tap* taps = (const Tap*)(buffer + sizeof(Frame));
    const Tap column = taps[x], row = taps[width + y];

    Rgb colour = {PAD_VALUE, PAD_VALUE, PAD_VALUE};
    if ((column.first_weight | column.second_weight) && (row.first_weight | row.second_weight)) {
        const Rgb upper = blend_row(frame, buffer, column, row.first, row.first_weight);
        const Rgb lower = blend_row(frame, buffer, column, row.second, row.second_weight);
        colour = {(upper.r + lower.r + 2) >> 2, (upper.g + lower.g + 2) >> 2, (upper.b + lower.b + 2) >> 2};
    }
    const auto store = [&](int channel, int level) {
        const int at = (channel * height + y) * width + x;
        const float value = level * (1.0f / 255);
        if (is_half)
            ((unsigned short*)input)[at] = to_half(value);
        else
            ((float*)input)[at] = value;
    };
    store(0, colour.r);
    store(1, colour.g);
    store(2, colour.b);
}
