// A frozen product with its adapter, and the rotation of heads. See products.cpp.
#pragma once

#include "integers.h"

enum Before : Index { NOTHING, NORM, SWIGLU };

// Linear layers that read the same input. Up to three of them have an adapter, whose A's stand above each other.
// Their B's stand side by side, each from its start to its end among the outputs.
struct Projection {
    float *a, *b, *norm, *bias;
    const Panels* panels;  // The caller makes the frozen product where this is null.
    Index layers, rank, inputs, outputs, starts[3], ends[3], before, is_bf16;
    float eps;

    Index ranks() const { return layers * rank; }
    Index read_width() const { return before == SWIGLU ? 2 * inputs : inputs; }
    Numbers numbers(void* data) const { return {data, bool(is_bf16)}; }
};

KERNEL project(const Projection& p, Index rows, float* input, void** masks, float* low, float* residual, float* y);

KERNEL rotate(Index rows, Index heads, Index rope_heads, Index width, Index is_bf16, void* input, float* cos, float* sin,
              float* norms, float eps, void* grad, void* out);
