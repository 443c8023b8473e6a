// All that stands on either side of a frozen product, one pass each, and the gradients.
//
//   enter:   x = norm(input), swiglu(input) or input;  low = (x * mask) A'
//   leave:   y += low B + residual
//   project: both, with the frozen product in integers between them
//   rotate:  the norm and rotation of each query and key head
#include "products.h"

namespace {

constexpr Index TILE = 4, BACK_TILE = 16;  // rows, which stay in the nearest cache

INLINE Vector sigmoid(Vector x) { return 1 / (1 + exponential(-x)); }

float* prepared(const Projection& p, float* input, Index rows, float* x) {
    if (p.before == NOTHING) return input;
    for (Index row = 0; row < rows; row++) {
        float *from = input + row * p.read_width(), *to = x + row * p.inputs;
        if (p.before == NORM) {
            float factor = norm_factor(from, p.inputs, p.eps);
            along(p.inputs, [&](auto at) { at.put(to, at.get(from) * factor * at.get(p.norm)); });
        } else {
            along(p.inputs, [&](auto at) {
                Vector gate = at.get(from);
                at.put(to, gate * sigmoid(gate) * at.get(from + p.inputs));
            });
        }
    }
    return x;
}

float* masked(const float* x, const float* mask, Index count, float* to) {
    along(count, [&](auto at) { at.put(to, at.get(x) * at.get(mask)); });
    return to;
}

void swiglu_back(float* to, const float* grad, const float* input, Index width) {
    along(width, [&](auto at) {
        Vector gate = at.get(input), open = sigmoid(gate), g = at.get(grad) * open;
        at.put(to, g * at.get(input + width) * (1 + gate * (1 - open)));
        at.put(to + width, g * gate);
    });
}

void rotate(float* to, const float* x, const float* cos, const float* sin, Index half, float direction) {
    along(half, [&](auto at) {
        Vector first = at.get(x), second = at.get(x + half), c = at.get(cos), s = at.get(sin) * direction;
        at.put(to, first * c - second * s);
        at.put(to + half, second * c + first * s);
    });
}

// Computes (x * mask) A' for the `count` rows of x that begin at row `first`.
void lower(const Projection& p, float* x, Index first, Index count, void** masks, float* low, float* spare) {
    Index width = p.inputs, size = count * width;
    for (Index layer = 0; layer < p.layers; layer++) {
        float* seen = masks ? masked(x, p.numbers(masks[layer]).opened(first * width, size, spare), size, spare) : x;
        Rows a{p.a + layer * p.rank * width, width};
        dots(Rows{low, p.ranks()}.from(first, layer * p.rank), {seen, width}, a, {count, p.rank, width});
    }
}

INLINE void add_adapter(const Projection& p, const Tile& tile, float* low) {
    for (Index layer = 0; layer < p.layers; layer++) {
        Index start = std::max(tile.column, p.starts[layer]), end = std::min(tile.column + tile.columns, p.ends[layer]);
        if (start >= end) continue;
        Rows own = Rows{low, p.ranks()}.from(tile.row, layer * p.rank), b{p.b + start, p.outputs};
        for (Index row = 0; row < p.rank; row++)
            for (Index ahead = PANEL; ahead < 2 * PANEL; ahead += 16) __builtin_prefetch(b[row] + ahead, 0, 2);
        if (end - start == PANEL && tile.rows == STRIP) {
            multiply_block<STRIP, 2>(ADD, tile.numbers, own, b, p.rank, 0, Whole{0});
        } else {
            multiply(ADD, tile.numbers.from(0, start - tile.column), own, b, {tile.rows, end - start, p.rank});
        }
    }
}

}  // namespace

// The numbers are in fp32. `y` may be `residual`.
KERNEL project(const Projection& p, Index rows, float* input, void** masks, float* low, float* residual, float* y) try {
    Index width = p.inputs;
    Rounded rounded = Rounded::with_room(rows, width);
    int failed = over_rows(rows, TILE, [&](Index first, Index count, Scratch scratch) {
        float* x = prepared(p, input + first * p.read_width(), count, scratch.take(count * width));
        lower(p, x, first, count, masks, low, scratch.take(count * width));
        for (Index row = 0; row < count; row++) rounded.put(first + row, x + row * width, width);
    });
    auto finish = [&](const Tile& tile) INLINED {
        add_adapter(p, tile, low);
        for (Index row = 0; p.bias && row < tile.rows; row++) add_to(tile.numbers[row], p.bias + tile.column, tile.columns);
    };
    return failed || multiply_rounded(rounded, rows, *p.panels, {y, p.outputs}, {residual, p.outputs}, finish);
} catch (const std::bad_alloc&) {
    return 1;
}

KERNEL enter(const Projection& p, Index rows, void* input, void** masks, void* x, float* low) {
    Index width = p.inputs, read = p.read_width();
    return over_rows(rows, TILE, [&](Index first, Index count, Scratch scratch) {
        Index start = first * width, size = count * width;
        float* given = p.numbers(input).opened(first * read, count * read, scratch.take(count * read));
        float* own = prepared(p, given, count, p.numbers(x).blank(start, scratch.take(size)));
        if (p.before != NOTHING) p.numbers(x).write(start, size, own);
        lower(p, own, first, count, masks, low, scratch.take(size));
    });
}

// Each `part` of the rows sums its own gradient of A. `grad_x` may be null, and is spoilt.
KERNEL enter_back(const Projection& p, Index rows, Index part, void* input, void** masks, void* grad_x, float* grad_low,
                  void* grad_input, float* grad_a) {
    Index width = p.inputs, read = p.read_width(), most = BACK_TILE * read;
    return over_rows(rows, part, [&](Index begin, Index length, Scratch scratch) {
        float *for_input = scratch.take(most), *for_x = scratch.take(most), *for_grad = scratch.take(most);
        float *for_mask = scratch.take(most), *spare = scratch.take(most);
        Rows sums{grad_a + begin / part * p.ranks() * width, width};
        for (Index first = begin; first < begin + length; first += BACK_TILE) {
            Index count = std::min(BACK_TILE, begin + length - first), start = first * width, size = count * width;
            float* given = p.numbers(input).opened(first * read, count * read, for_input);
            float* x = prepared(p, given, count, for_x);
            float* grad = grad_x ? p.numbers(grad_x).opened(start, size, for_grad) : nullptr;
            for (Index layer = 0; layer < p.layers; layer++) {
                Rows low = Rows{grad_low, p.ranks()}.from(first, layer * p.rank), a{p.a + layer * p.rank * width, width};
                float* mask = masks ? p.numbers(masks[layer]).opened(start, size, for_mask) : nullptr;
                multiply(first == begin ? REPLACE : ADD, sums.from(layer * p.rank, 0), Transposed{low},
                         Rows{mask ? masked(x, mask, size, spare) : x, width}, {p.rank, width, count});
                if (!grad) continue;
                multiply(mask ? REPLACE : ADD, {mask ? spare : grad, width}, low, a, {count, width, p.rank});
                if (mask) along(size, [&](auto at) { at.put(grad, at.get(grad) + at.get(spare) * at.get(mask)); });
            }
            if (!grad) continue;
            float* result = p.before == SWIGLU ? p.numbers(grad_input).blank(first * read, spare) : grad;
            for (Index row = 0; row < count; row++) {
                if (p.before == NORM) norm_back(grad + row * width, given + row * width, p.norm, width, p.eps);
                if (p.before == SWIGLU) swiglu_back(result + row * read, grad + row * width, given + row * read, width);
            }
            p.numbers(grad_input).write(first * read, count * read, result);
        }
    });
}

KERNEL leave(const Projection& p, Index rows, void* y, float* low, void* residual) {
    Index width = p.outputs;
    return over_rows(rows, TILE, [&](Index first, Index count, Scratch scratch) {
        Index start = first * width, size = count * width;
        Rows own{p.numbers(y).opened(start, size, scratch.take(size)), width};
        for (Index layer = 0; layer < p.layers; layer++) {
            Index edge = p.starts[layer];
            multiply(ADD, own.from(0, edge), Rows{low, p.ranks()}.from(first, layer * p.rank), Rows{p.b + edge, width},
                     {count, p.ends[layer] - edge, p.rank});
        }
        if (residual) add_to(own.data, p.numbers(residual).opened(start, size, scratch.take(size)), size);
        p.numbers(y).write(start, size, own.data);
    });
}

KERNEL leave_back(const Projection& p, Index rows, Index part, void* grad_y, float* low, float* grad_low, float* grad_b) {
    Index width = p.outputs;
    return over_rows(rows, part, [&](Index begin, Index length, Scratch scratch) {
        float* spare = scratch.take(BACK_TILE * width);
        Rows sums{grad_b + begin / part * p.rank * width, width};
        std::fill(sums[0], sums[p.rank], 0.0f);  // Outputs without an adapter keep these zeros.
        for (Index first = begin; first < begin + length; first += BACK_TILE) {
            Index count = std::min(BACK_TILE, begin + length - first);
            Rows grad{p.numbers(grad_y).opened(first * width, count * width, spare), width};
            for (Index layer = 0; layer < p.layers; layer++) {
                Index edge = p.starts[layer], columns = p.ends[layer] - edge;
                dots(Rows{grad_low, p.ranks()}.from(first, layer * p.rank), grad.from(0, edge), Rows{p.b + edge, width},
                     {count, p.rank, columns});
                multiply(ADD, sums.from(0, edge), Transposed{Rows{low, p.ranks()}.from(first, layer * p.rank)}, grad.from(0, edge),
                         {p.rank, columns, count});
            }
        }
    });
}

// The first `rope_heads` heads of each row are rotated, and the values are copied. With `grad`, `out` is the input's gradient.
KERNEL rotate(Index rows, Index heads, Index rope_heads, Index width, Index is_bf16, void* input, float* cos, float* sin,
              float* norms, float eps, void* grad, void* out) {
    Numbers given{input, bool(is_bf16)}, from{grad ? grad : input, bool(is_bf16)}, to{out, bool(is_bf16)};
    Index size = heads * width;
    return over_rows(rows, TILE, [&](Index first, Index count, Scratch scratch) {
        float *own = scratch.take(size), *spare = scratch.take(size);
        for (Index row = first; row < first + count; row++) {
            from.read(row * size, size, own);
            float* before = grad && norms ? given.opened(row * size, size, spare) : nullptr;
            for (Index start = 0; start < rope_heads * width; start += width) {
                float* head = own + start;
                if (norms && !grad) {
                    float factor = norm_factor(head, width, eps);
                    along(width, [&](auto at) { at.put(head, at.get(head) * factor * at.get(norms + start)); });
                }
                rotate(head, head, cos + row * width, sin + row * width, width / 2, grad ? -1 : 1);
                if (before) norm_back(head, before + start, norms + start, width, eps);
            }
            to.write(row * size, size, own);
        }
    });
}
