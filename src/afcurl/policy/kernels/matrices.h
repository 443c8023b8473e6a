// Small matrix products in fp32, for the adapter and for attention.
#pragma once

#include <type_traits>

#include "vectors.h"

struct Rows {
    float* data;
    Index stride;
    float* operator[](Index row) const { return data + row * stride; }
    float at(Index row, Index column) const { return data[row * stride + column]; }
    Rows from(Index row, Index column) const { return {data + row * stride + column, stride}; }
};

struct Transposed {
    Rows of;
    float at(Index row, Index column) const { return of.at(column, row); }
};

struct Shape {
    Index rows, columns, inner;
};

enum Into { REPLACE, ADD };

// The widest block of 4 rows whose sums stay in registers.
#if LANES == 16 || defined(__aarch64__)
constexpr int BLOCK_VECTORS = 4;
#else
constexpr int BLOCK_VECTORS = 2;
#endif

// Takes four rows at a time, and then the rest, with their number known to the compiler.
template <class Work>
INLINE void by_fours(Index rows, Work work) {
    Index row = 0;
    for (; row + 4 <= rows; row += 4) work(row, std::integral_constant<int, 4>{});
    if (rows - row == 3) work(row, std::integral_constant<int, 3>{});
    if (rows - row == 2) work(row, std::integral_constant<int, 2>{});
    if (rows - row == 1) work(row, std::integral_constant<int, 1>{});
}

// Computes the block of c that starts at `row`, and at the column of `at`.
template <int ROWS, int VECTORS, class A, class B, class Place>
INLINE void multiply_block(Into into, Rows c, A a, B b, Index inner, Index row, Place at) {
    Vector sums[ROWS][VECTORS];
    UNROLLED for (int i = 0; i < ROWS; i++)
        UNROLLED for (int j = 0; j < VECTORS; j++) sums[i][j] = into == ADD ? at.get(c[row + i] + j * LANES) : Vector{};
    for (Index k = 0; k < inner; k++) {
        Vector of_b[VECTORS];
        const float* b_row = b[k];
        UNROLLED for (int j = 0; j < VECTORS; j++) of_b[j] = at.get(b_row + j * LANES);
        UNROLLED for (int i = 0; i < ROWS; i++)
            UNROLLED for (int j = 0; j < VECTORS; j++) sums[i][j] += a.at(row + i, k) * of_b[j];
    }
    UNROLLED for (int i = 0; i < ROWS; i++)
        UNROLLED for (int j = 0; j < VECTORS; j++) at.put(c[row + i] + j * LANES, sums[i][j]);
}

// c = a b.
template <class A, class B>
void multiply(Into into, Rows c, A a, B b, Shape shape) {
    Index column = 0;
    for (; column + BLOCK_VECTORS * LANES <= shape.columns; column += BLOCK_VECTORS * LANES) {
        by_fours(shape.rows, [&](Index row, auto count) INLINED {
            multiply_block<count, BLOCK_VECTORS>(into, c, a, b, shape.inner, row, Whole{column});
        });
    }
    along(shape.columns - column, [&](auto at) {
        at.start += column;
        by_fours(shape.rows, [&](Index row, auto count) { multiply_block<count, 1>(into, c, a, b, shape.inner, row, at); });
    });
}

template <int COLUMNS, class B>
INLINE void dot_columns(Rows c, Rows a, B b, Shape shape, Index column) {
    const float* b_rows[COLUMNS];
    UNROLLED for (int j = 0; j < COLUMNS; j++) b_rows[j] = b[column + j];
    by_fours(shape.rows, [&](Index row, auto count) INLINED {
        constexpr int ROWS = decltype(count)::value;
        Vector sums[ROWS][COLUMNS] = {};
        along(shape.inner, [&](auto at) INLINED {
            Vector of_b[COLUMNS];
            UNROLLED for (int j = 0; j < COLUMNS; j++) of_b[j] = at.get(b_rows[j]);
            UNROLLED for (int i = 0; i < ROWS; i++) {
                Vector of_a = at.get(a[row + i]);
                UNROLLED for (int j = 0; j < COLUMNS; j++) sums[i][j] += of_a * of_b[j];
            }
        });
        UNROLLED for (int i = 0; i < ROWS; i++)
            UNROLLED for (int j = 0; j < COLUMNS; j++) c[row + i][column + j] = sum_of(sums[i][j]);
    });
}

// c = a b'.
template <class B>
void dots(Rows c, Rows a, B b, Shape shape) {
    Index column = 0;
    for (; column + BLOCK_VECTORS <= shape.columns; column += BLOCK_VECTORS) dot_columns<BLOCK_VECTORS>(c, a, b, shape, column);
    for (; column < shape.columns; column++) dot_columns<1>(c, a, b, shape, column);
}
