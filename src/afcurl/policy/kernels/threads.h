// Tasks in parallel, and their scratch memory. No result depends on the number of threads.
#pragma once

#include <atomic>
#include <vector>

#include "vectors.h"

// This thread's memory for one task. Each `take` gives another buffer.
class Scratch {
    int taken = 0;

   public:
    float* take(Index count) {
        static thread_local std::vector<float> buffers[12];
        auto& buffer = buffers[taken++];
        if (Index(buffer.size()) < count + 16) buffer.resize(count + 16);
        return (float*)((uintptr_t(buffer.data()) + 63) & ~uintptr_t(63));
    }
};

// These are PyTorch's own threads, as a second pool would fight them for the cores.
extern int (*torch_parallel_for)(Index, Index, Index, void (*)(Index, Index, void*), void*);

// Each thread works through its own range in order, so that what it prefetches is what it needs next.
// It then takes what is left of the others' ranges, from their ends. The result is not 0 if memory ran out.
template <class Task>
int in_parallel(Index count, Task task) {
    std::vector<std::atomic<bool>> is_taken(count);
    auto try_task = [&](Index number) {
        if (!is_taken[number].load(std::memory_order_relaxed) && !is_taken[number].exchange(true)) task(number, Scratch{});
    };
    auto work = [&](Index begin, Index end) {
        for (Index turn = 0; turn < count; turn++) {
            bool is_own = turn < end - begin;
            try_task(is_own ? begin + turn : (end - 1 - turn + count) % count);
        }
    };
    auto call = [](Index begin, Index end, void* context) { (*(decltype(work)*)context)(begin, end); };
    return torch_parallel_for(0, count, 1, call, &work);
}

// Each task has up to `size` rows.
template <class Task>
int over_rows(Index rows, Index size, Task task) {
    return in_parallel(parts_of(rows, size), [&](Index number, Scratch scratch) {
        task(number * size, std::min(size, rows - number * size), scratch);
    });
}
