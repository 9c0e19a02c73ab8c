// Scores and boxes from the engine's raw maps, one thread a prediction. The reference is edge/decode.py.
#include "shared.cuh"

// One anchor of one level: logits [5 + classes, rows, columns].
struct Plane {
    const void* logits;
    int is_half;
    int end;  // one past the index of its last prediction, counted over all planes
    int cells, columns;
    float stride, anchor_w, anchor_h;
};

__device__ inline float from_half(unsigned bits) {
    const unsigned sign = (bits & 0x8000) << 16, rest = (bits & 0x7fff) << 13;
    if ((bits & 0x7c00) == 0x7c00) return __uint_as_float(sign | rest | 0x7f800000);  // infinity or NaN
    return __uint_as_float(sign | rest) * __uint_as_float((127u + 112) << 23);
}

// The reference's sigmoid, which says why it is so. FP64 is slow on a TX2, but only candidates come here.
__device__ inline float sigmoid(float logit) { return (float)((1 + 1e-12) / (1 + exp(-(double)logit))); }

// Appends each candidate's key to `keys`, and stores its box and class at its prediction's index.
// Every array has room for all predictions, so no candidate is ever turned away.
extern "C" __global__ void decode(const Plane* __restrict__ planes, const float* __restrict__ class_conf,
                                  Counts* counts, Key* keys, Box* boxes, int* class_ids, int predictions,
                                  int classes, float objectness_floor) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= predictions) return;
    while (index >= planes->end) ++planes;
    const Plane plane = *planes;
    const int cell = index - (plane.end - plane.cells);

    // Neighbouring threads read neighbouring cells, so one coalesced pass both checks and ranks every logit.
    bool finite = true;
    const auto read = [&](int field) {
        const int at = field * plane.cells + cell;
        const float logit = plane.is_half ? from_half(((const unsigned short*)plane.logits)[at])
                                          : ((const float*)plane.logits)[at];
        finite &= (__float_as_uint(logit) & 0x7f800000) != 0x7f800000;
        return logit;
    };
    const float x = read(0), y = read(1), w = read(2), h = read(3), objectness = read(4);
    float best_logit = read(5);
    int best_class = 0;
#pragma unroll 4
    for (int other = 1; other < classes; ++other) {
        const float logit = read(5 + other);
        if (logit > best_logit) best_logit = logit, best_class = other;
    }
    if (!finite) counts->non_finite = 1;
    if (!finite || objectness <= objectness_floor) return;

    const float score = classes == 1 ? sigmoid(objectness) : sigmoid(objectness) * sigmoid(best_logit);
    if (score <= class_conf[best_class]) return;

    const float centre_x = (sigmoid(x) * 2 + (cell % plane.columns - 0.5f)) * plane.stride;
    const float centre_y = (sigmoid(y) * 2 + (cell / plane.columns - 0.5f)) * plane.stride;
    const float root_w = sigmoid(w) * 2, root_h = sigmoid(h) * 2;
    const float half_w = root_w * root_w * plane.anchor_w * 0.5f, half_h = root_h * root_h * plane.anchor_h * 0.5f;
    boxes[index] = {centre_x - half_w, centre_y - half_h, centre_x + half_w, centre_y + half_h};
    class_ids[index] = best_class;
    keys[atomicAdd(&counts->candidates, 1u)] = make_key(score, index);
}
