// What attention.cpp is told of the sequences and of a layer.
#pragma once

#include "vectors.h"

// Some new tokens of one sequence. They are the last of the `length` places that it sees.
struct Piece {
    Index first_query, count, first_place, length;
};

struct Attention {
    Piece* pieces;
    int32_t* places;
    Index piece_count, cached_places, heads, key_heads, width, window, is_bf16;
    float scale;
};

KERNEL attend(const Attention& a, void* query, Index query_stride, void* key, Index key_stride, void* value,
              Index value_stride, void* cached_keys, void* cached_values, void* out);
