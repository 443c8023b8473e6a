// Laying a matrix out in panels, and the product with it alone. See integers.h.
#include "integers.h"

KERNEL panel_width() { return PANEL; }

// Outputs past the matrix's last get weights of zero.
KERNEL pack_panels(const Panels& to, void* matrix, Index is_bf16) {
    Index inputs = to.inputs, pairs = to.pairs(), stride = parts_of(inputs, 32) * 16 | 16;
    return in_parallel(parts_of(to.outputs, PANEL), [&](Index panel, Scratch scratch) {
        float *spare = scratch.take(inputs), *rounded = scratch.take(PANEL * stride);
        for (Index lane = 0; lane < PANEL; lane++) {
            Index output = panel * PANEL + lane;
            if (output >= to.outputs) {
                std::fill_n(rounded + lane * stride, pairs, 0.0f);
                to.scales[output] = 0;
                continue;
            }
            float* row = Numbers{matrix, bool(is_bf16)}.opened(output * inputs, inputs, spare);
            float scale = std::max(length_of(row, inputs) / WEIGHTS_LENGTH, largest_size(row, inputs) / INT16_MAX);
            round_row(row, inputs, 1 / scale, rounded + lane * stride);
            to.scales[output] = scale;
        }
        int32_t* words = to.words + panel * pairs * PANEL;
        for (Index pair = 0; pair < pairs; pair++)
            for (Index lane = 0; lane < PANEL; lane++) std::memcpy(words++, rounded + lane * stride + pair, 4);
    });
}

KERNEL multiply_panels(const Panels& matrix, Index rows, float* x, float* out) try {
    Rounded rounded = Rounded::with_room(rows, matrix.inputs);
    int failed = over_rows(rows, STRIP, [&](Index first, Index count, Scratch) {
        for (Index row = first; row < first + count; row++) rounded.put(row, x + row * matrix.inputs, matrix.inputs);
    });
    return failed || multiply_rounded(rounded, rows, matrix, {out, matrix.outputs}, {}, [](const Tile&) {});
} catch (const std::bad_alloc&) {
    return 1;
}
