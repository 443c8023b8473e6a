// All of a model's blocks in one call, without a gradient. In decoding, a return to Python after each product
// would take nearly as long as the product.
#include "attention.h"
#include "products.h"

struct Block {
    const Projection *qkv, *out, *gate_up, *down;
    float* head_norms;
    Attention attention;  // without its pieces and places
};

// `hidden` is changed in place. `caches` holds each layer's keys and then its values, or is null.
// The other buffers have room for the outputs of their names.
KERNEL run_blocks(const Block* blocks, Index count, Index rows, float* hidden, float* cos, float* sin, Piece* pieces,
                  int32_t* places, Index piece_count, Index cached_places, float** caches, float* low, float* qkv, float* attended,
                  float* gate_up) {
    for (Index number = 0; number < count; number++) {
        const Block& block = blocks[number];
        Attention a = block.attention;
        a.pieces = pieces;
        a.places = places;
        a.piece_count = piece_count;
        a.cached_places = cached_places;
        Index heads = a.heads + 2 * a.key_heads, stride = heads * a.width;
        float *key = qkv + a.heads * a.width, *value = key + a.key_heads * a.width;
        float *cached_keys = caches ? caches[2 * number] : nullptr, *cached_values = caches ? caches[2 * number + 1] : nullptr;
        int failed =
            project(*block.qkv, rows, hidden, nullptr, low, nullptr, qkv) ||
            rotate(rows, heads, a.heads + a.key_heads, a.width, false, qkv, cos, sin, block.head_norms, block.qkv->eps,
                   nullptr, qkv) ||
            attend(a, qkv, stride, key, stride, value, stride, cached_keys, cached_values, attended) ||
            project(*block.out, rows, attended, nullptr, low, hidden, hidden) ||
            project(*block.gate_up, rows, hidden, nullptr, low, nullptr, gate_up) ||
            project(*block.down, rows, gate_up, nullptr, low, hidden, hidden);
        if (failed) return failed;
    }
    return 0;
}
