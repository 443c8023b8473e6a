#include "vectors.h"

#include <type_traits>

int (*torch_parallel_for)(Index, Index, Index, void (*)(Index, Index, void*), void*);

KERNEL use_threads(decltype(torch_parallel_for) of_torch) {
    torch_parallel_for = of_torch;
    return 0;
}

namespace {

// Four rows at a time, and then the rest, with their number known to the compiler.
template <class Work>
INLINE void by_fours(Index rows, Work work) {
    Index row = 0;
    for (; row + 4 <= rows; row += 4) work(row, std::integral_constant<int, 4>{});
    if (rows - row == 3) work(row, std::integral_constant<int, 3>{});
    if (rows - row == 2) work(row, std::integral_constant<int, 2>{});
    if (rows - row == 1) work(row, std::integral_constant<int, 1>{});
}

template <int VECTORS, class Place>
INLINE void multiply_columns(Into into, Rows c, Rows a, Rows b, Shape shape, Place at) {
    by_fours(shape.rows, [&](Index row, auto count) {
        constexpr int ROWS = decltype(count)::value;
        Vector sums[ROWS][VECTORS];
        for (int i = 0; i < ROWS; i++)
            for (int j = 0; j < VECTORS; j++) sums[i][j] = into == ADD ? at.get(c[row + i] + j * LANES) : Vector{};
        for (Index k = 0; k < shape.inner; k++) {
            Vector of_b[VECTORS];
            for (int j = 0; j < VECTORS; j++) of_b[j] = at.get(b[k] + j * LANES);
            for (int i = 0; i < ROWS; i++)
                for (int j = 0; j < VECTORS; j++) sums[i][j] += a[row + i][k * a.step] * of_b[j];
        }
        for (int i = 0; i < ROWS; i++)
            for (int j = 0; j < VECTORS; j++) at.put(c[row + i] + j * LANES, sums[i][j]);
    });
}

template <int COLUMNS>
INLINE void dot_columns(Rows c, Rows a, Rows b, Shape shape) {
    by_fours(shape.rows, [&](Index row, auto count) {
        constexpr int ROWS = decltype(count)::value;
        Vector sums[ROWS][COLUMNS] = {};
        along(shape.inner, [&](auto at) __attribute__((always_inline)) {
            for (int i = 0; i < ROWS; i++)
                for (int j = 0; j < COLUMNS; j++) sums[i][j] += at.get(a[row + i]) * at.get(b[j]);
        });
        for (int i = 0; i < ROWS; i++)
            for (int j = 0; j < COLUMNS; j++) c[row + i][j] = sum_of(sums[i][j]);
    });
}

}  // namespace

void multiply(Into into, Rows c, Rows a, Rows b, Shape shape) {
    Index column = 0;
    for (; column + BLOCK_VECTORS * LANES <= shape.columns; column += BLOCK_VECTORS * LANES)
        multiply_columns<BLOCK_VECTORS>(into, c, a, b, shape, Whole{column});
    along(shape.columns - column,
          [&](auto at) { multiply_columns<1>(into, c.from(0, column), a, b.from(0, column), shape, at); });
}

void dots(Rows c, Rows a, Rows b, Shape shape) {
    Index column = 0;
    for (; column + BLOCK_VECTORS <= shape.columns; column += BLOCK_VECTORS)
        dot_columns<BLOCK_VECTORS>(c.from(0, column), a, b.from(column, 0), shape);
    for (; column < shape.columns; column++) dot_columns<1>(c.from(0, column), a, b.from(column, 0), shape);
}
