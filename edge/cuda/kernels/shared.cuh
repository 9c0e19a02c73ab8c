// Layouts that more than one kernel reads. frame.py and stages.py hold their numpy twins.
#pragma once

// The head of the uploaded buffer. A CUDA graph freezes kernel arguments, so all that may change from one
// frame to the next lives here.
struct alignas(16) Frame {
    int bytes_per_pixel;  // 3 for BGR, 4 for BGRx, 1 for NV12
    int row_bytes;
    int pixels_offset, chroma_offset;  // in bytes from this header
    float pad_x, pad_y;                // network pixels
    float scale_x, scale_y;            // source pixels per network pixel
    float width, height;               // source pixels
};

struct alignas(16) Box {
    float x1, y1, x2, y2;
};

// The head of the downloaded buffer. It is zeroed before each frame.
struct Counts {
    unsigned candidates, non_finite, detections;
};

// Score above, inverted prediction index below. Keys are unique, and descending order is the reference's
// ranking, ties included. So the order in which threads happen to append them has no effect.
typedef unsigned long long Key;

__device__ inline Key make_key(float score, unsigned index) { return (Key)__float_as_uint(score) << 32 | ~index; }
__device__ inline float key_score(Key key) { return __uint_as_float((unsigned)(key >> 32)); }
__device__ inline unsigned key_index(Key key) { return ~(unsigned)key; }
