#include "threads.h"

int (*torch_parallel_for)(Index, Index, Index, void (*)(Index, Index, void*), void*);

KERNEL use_threads(decltype(torch_parallel_for) of_torch) {
    torch_parallel_for = of_torch;
    return 0;
}
