// Top-k, sort, class-aware NMS and the mapping to source pixels. The reference is edge/nms.py.
//
// It is one block. A TX2 has two multiprocessors and a Nano one, so more blocks would gain little, and
// each step across blocks would cost a launch. A candidate meets only the boxes kept so far, so the work
// is at most TOP_K * max_det comparisons, and there is no TOP_K * TOP_K mask.
#include "shared.cuh"

constexpr int TOP_K = 4096;  // 32 KiB of keys, in the 48 KiB of shared memory that a block may have
constexpr int THREADS = 512;
constexpr int TILE = 64;  // candidates settled at a time, one bit each in a 64-bit mask
constexpr int SHARES = THREADS / TILE;
static_assert(SHARES * 8 == TILE, "each thread fills one byte of a candidate's mask");

struct Detection {
    float x1, y1, x2, y2, score;
    int class_id;
};

// A bound that exactly TOP_K of `count` unique keys reach. Radix selection, from the top byte down.
static __device__ Key lowest_admitted(const Key* __restrict__ keys, int count) {
    __shared__ unsigned histogram[256], chosen_digit, still_wanted;
    const int thread = threadIdx.x;
    Key prefix = 0, settled = 0;
    unsigned wanted = TOP_K;
    for (int shift = 56; wanted; shift -= 8) {
        if (thread < 256) histogram[thread] = 0;
        __syncthreads();
        for (int i = thread; i < count; i += THREADS)
            if ((keys[i] & settled) == prefix) atomicAdd(&histogram[keys[i] >> shift & 255], 1u);
        __syncthreads();
        if (thread < 256) {
            unsigned above = 0;
            for (int digit = thread + 1; digit < 256; ++digit) above += histogram[digit];
            const unsigned reaching = above + histogram[thread];
            if (above < wanted && wanted <= reaching) {
                chosen_digit = thread;
                still_wanted = wanted == reaching ? 0 : wanted - above;
            }
        }
        __syncthreads();
        prefix |= (Key)chosen_digit << shift;
        settled |= (Key)255 << shift;
        wanted = still_wanted;
    }
    return prefix;
}

// Fills `ranked` with the best TOP_K keys in descending order, and returns how many there are.
static __device__ int rank(const Key* __restrict__ keys, int count, Key* ranked) {
    __shared__ unsigned filled;
    const int thread = threadIdx.x;
    if (count > TOP_K) {
        if (thread == 0) filled = 0;
        const Key lowest = lowest_admitted(keys, count);
        for (int i = thread; i < count; i += THREADS)
            if (keys[i] >= lowest) ranked[atomicAdd(&filled, 1u)] = keys[i];
        count = TOP_K;
    } else {
        for (int i = thread; i < count; i += THREADS) ranked[i] = keys[i];
    }
    int size = 1;
    while (size < count) size *= 2;
    for (int i = count + thread; i < size; i += THREADS) ranked[i] = 0;
    __syncthreads();

    // Bitonic sort, only as wide as the scene needs.
    for (int run = 2; run <= size; run *= 2) {
        for (int gap = run / 2; gap; gap /= 2) {
            for (int pair = thread; pair < size / 2; pair += THREADS) {
                const int low = 2 * pair - (pair & (gap - 1));
                const Key a = ranked[low], b = ranked[low + gap];
                if ((a < b) == !(low & run)) ranked[low] = b, ranked[low + gap] = a;
            }
            __syncthreads();
        }
    }
    return count;
}

__device__ inline float area(Box box) { return (box.x2 - box.x1) * (box.y2 - box.y1); }

__device__ inline bool overlaps(Box a, Box b, float iou) {
    const float shared = fmaxf(fminf(a.x2, b.x2) - fmaxf(a.x1, b.x1), 0.0f) *
                         fmaxf(fminf(a.y2, b.y2) - fmaxf(a.y1, b.y1), 0.0f);
    return shared > iou * (area(a) + area(b) - shared);
}

// Moves the keys that survive to the front of `ranked`, and returns how many there are.
static __device__ int suppress(Key* ranked, int count, const Box* __restrict__ boxes,
                               const int* __restrict__ class_ids, float iou, int max_det) {
    __shared__ Box tile_boxes[TILE];
    __shared__ int tile_classes[TILE], kept_so_far;
    __shared__ unsigned beaten[2];                     // tile members that overlap a box kept earlier
    __shared__ unsigned long long would_remove[TILE];  // for each member, the members that it overlaps
    const int thread = threadIdx.x, member = thread % TILE, share = thread / TILE;
    int kept = 0;
    for (int start = 0; start < count && kept < max_det; start += TILE) {
        const int members = min(TILE, count - start);
        if (thread < members) {
            const unsigned index = key_index(ranked[start + thread]);
            tile_boxes[thread] = boxes[index];
            tile_classes[thread] = class_ids[index];
        }
        if (thread < 2) beaten[thread] = 0;
        __syncthreads();

        if (member < members) {
            const Box box = tile_boxes[member];
            const int class_id = tile_classes[member];
            for (int earlier = share; earlier < kept; earlier += SHARES) {
                const unsigned index = key_index(ranked[earlier]);
                if (class_ids[index] == class_id && overlaps(boxes[index], box, iou)) {
                    atomicOr(&beaten[member / 32], 1u << member % 32);
                    break;
                }
            }
            unsigned char mask = 0;
            for (int other = max(share * 8, member + 1); other < min(share * 8 + 8, members); ++other)
                if (tile_classes[other] == class_id && overlaps(tile_boxes[other], box, iou)) mask |= 1 << other % 8;
            ((unsigned char*)&would_remove[member])[share] = mask;
        }
        __syncthreads();

        // The one serial part: a step for each box that is kept.
        if (thread == 0) {
            unsigned long long undecided = ~0ull >> (TILE - members);
            undecided &= ~((unsigned long long)beaten[1] << 32 | beaten[0]);
            while (undecided && kept < max_det) {
                const int best = __ffsll(undecided) - 1;
                ranked[kept++] = ranked[start + best];
                undecided &= ~(1ull << best | would_remove[best]);
            }
            kept_so_far = kept;
        }
        __syncthreads();
        kept = kept_so_far;
    }
    return kept;
}

__device__ inline float to_source(float value, float pad, float scale, float limit) {
    return fminf(fmaxf((value - pad) * scale, 0.0f), limit);
}

// Writes up to `max_det` detections, best first, right after `counts`.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    nms(const Frame* const* __restrict__ slot, Counts* counts, const Key* __restrict__ keys,
        const Box* __restrict__ boxes, const int* __restrict__ class_ids, float iou, int max_det) {
    __shared__ Key ranked[TOP_K];
    const int kept = suppress(ranked, rank(keys, counts->candidates, ranked), boxes, class_ids, iou, max_det);

    const Frame frame = **slot;
    Detection* detections = (Detection*)(counts + 1);
    for (int i = threadIdx.x; i < kept; i += THREADS) {
        const unsigned index = key_index(ranked[i]);
        const Box box = boxes[index];
        detections[i] = {to_source(box.x1, frame.pad_x, frame.scale_x, frame.width),
                         to_source(box.y1, frame.pad_y, frame.scale_y, frame.height),
                         to_source(box.x2, frame.pad_x, frame.scale_x, frame.width),
                         to_source(box.y2, frame.pad_y, frame.scale_y, frame.height),
                         key_score(ranked[i]),
                         class_ids[index]};
    }
    if (threadIdx.x == 0) counts->detections = kept;
}
