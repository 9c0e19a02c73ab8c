// Runs the real kernel source on the CPU. Blocks run in turn; a block's threads are fibres that take turns
// between barriers. It proves logic, in one thread order or its reverse, and says nothing about speed.
#include <math.h>
#include <ucontext.h>

#include <cstring>
#include <functional>
#include <string>
#include <tuple>
#include <vector>

#define __global__
#define __device__
#define __launch_bounds__(...)
// In a section of its own, so that each block can start with rubbish in it, as on a GPU.
#define __shared__ static __attribute__((section("shared_memory")))
extern char __start_shared_memory[], __stop_shared_memory[];

struct Index {
    unsigned x, y, z;
};
static Index threadIdx, blockIdx, blockDim;
static ucontext_t scheduler, *running;
static int barrier_line;  // where the thread that just ran stopped; 0 if it returned

static void wait_at(int line) {
    barrier_line = line;
    if (running) swapcontext(running, &scheduler);
}
#define __syncthreads() wait_at(__LINE__)

static int min(int a, int b) { return a < b ? a : b; }
static int max(int a, int b) { return a > b ? a : b; }
static int __ffsll(unsigned long long bits) { return __builtin_ffsll(bits); }
static unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
static float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
static unsigned atomicAdd(unsigned* at, unsigned value) { return (*at += value) - value; }
static void atomicOr(unsigned* at, unsigned bits) { *at |= bits; }

#include KERNEL_SOURCE

static std::function<void()> kernel_call;

static void run_thread() {
    kernel_call();
    barrier_line = 0;
}

// False if the threads do not all meet the same barriers.
static bool run_block(bool reverse) {
    constexpr size_t STACK_BYTES = 32 << 10;
    static std::vector<ucontext_t> fibres(1024);
    static char stacks[1024][STACK_BYTES];
    memset(__start_shared_memory, 0xa5, __stop_shared_memory - __start_shared_memory);
    const unsigned threads = blockDim.x * blockDim.y;
    for (bool first_round = true;; first_round = false) {
        int leader_line = 0;
        for (unsigned turn = 0; turn < threads; ++turn) {
            const unsigned thread = reverse ? threads - 1 - turn : turn;
            threadIdx = {thread % blockDim.x, thread / blockDim.x, 0};
            if (first_round && turn && !leader_line) {  // a kernel without barriers needs no more fibres
                running = nullptr, barrier_line = 0;
                kernel_call();
            } else {
                running = &fibres[thread];
                if (first_round) {
                    getcontext(running);
                    running->uc_stack = {stacks[thread], 0, STACK_BYTES};
                    running->uc_link = &scheduler;
                    makecontext(running, run_thread, 0);
                }
                swapcontext(&scheduler, running);
            }
            if (!turn) leader_line = barrier_line;
            if (barrier_line != leader_line) return false;
        }
        if (!leader_line) return true;
    }
}

// Reads arguments as the driver does, each at its natural alignment. False if their size is not the kernel's.
template <typename... Arguments>
static bool bind_arguments(void (*kernel)(Arguments...), const char* packed, size_t size) {
    std::tuple<Arguments...> values;
    size_t offset = 0;
    const auto read = [&](auto& value) {
        offset = (offset + sizeof value - 1) / sizeof value * sizeof value;
        if (offset + sizeof value <= size) memcpy(&value, packed + offset, sizeof value);
        offset += sizeof value;
    };
    std::apply([&](auto&... value) { (read(value), ...); }, values);
    kernel_call = [=] { std::apply(kernel, values); };
    return offset == size;
}

// Returns null, or what went wrong. `shape` is the grid's x and y, then the block's.
extern "C" const char* launch(const char* kernel, const unsigned* shape, const char* packed, size_t size, int reverse) {
    const std::string name = kernel;
    const bool bound = name == "letterbox" ? bind_arguments(letterbox, packed, size)
                       : name == "decode"  ? bind_arguments(decode, packed, size)
                                           : name == "nms" && bind_arguments(nms, packed, size);
    if (!bound) return "no kernel of this name takes these arguments";
    blockDim = {shape[2], shape[3], 1};
    const unsigned blocks = shape[0] * shape[1];
    for (unsigned turn = 0; turn < blocks; ++turn) {
        const unsigned block = reverse ? blocks - 1 - turn : turn;
        blockIdx = {block % shape[0], block / shape[0], 0};
        if (!run_block(reverse)) return "threads diverged at a barrier";
    }
    return nullptr;
}
