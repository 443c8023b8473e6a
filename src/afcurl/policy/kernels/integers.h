// The frozen product in 16-bit integers. An x86 CPU multiplies twice as many of them at a time as it does floats,
// and every CPU reads half as much.
//
// Each row of x, and each output's weights, is scaled to a set length and rounded. A sum is at most the product of the
// two lengths, so it fits in 32 bits. It is exact, and a row's result depends on no other row.
// A word holds the numbers of two inputs. A panel is two vectors of outputs, with a word of each for every such pair.
#pragma once

#include "matrices.h"
#include "threads.h"

#if defined(__AVX512BW__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

typedef int32_t Words __attribute__((vector_size(4 * LANES)));
typedef int16_t Shorts __attribute__((vector_size(2 * LANES)));

// In each lane, the sum of the products of both halves of the words.
#if defined(__aarch64__) && LANES == 4
struct Sums {
    int32x4_t low{}, high{};
    INLINE void add(Words a, Words b) {
        low = vmlal_s16(low, vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b));
        high = vmlal_high_s16(high, (int16x8_t)a, (int16x8_t)b);
    }
    INLINE Words total() const { return (Words)vpaddq_s32(low, high); }
};
#else
struct Sums {
    Words sum{};
    INLINE void add(Words a, Words b) {
#if LANES == 16 && defined(__AVX512VNNI__)
        sum = (Words)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
#elif LANES == 16 && defined(__AVX512BW__)
        sum += (Words)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif LANES == 8 && defined(__AVX2__)
        // This is written out, as a compiler would start more products than there are registers for.
        Words total = sum, product;
        asm("vpmaddwd %2, %3, %1; vpaddd %1, %0, %0" : "+x"(total), "=&x"(product) : "x"(a), "x"(b));
        sum = total;
#else
        auto low_half = [](Words words) { return (Words)((Bits)words << 16) >> 16; };
        sum += low_half(a) * low_half(b) + (a >> 16) * (b >> 16);
#endif
    }
    INLINE Words total() const { return sum; }
};
#endif

constexpr Index PANEL = 2 * LANES;
constexpr Index STRIP = LANES == 16 ? 8 : 4;  // rows, whose sums stay in registers
constexpr Index WORDS_IN_CACHE = 48 * 1024;   // of x, which every panel reads
// Rounding lengthens a row by at most half the root of its width. Up to a million inputs, the product of the two
// lengths is then still under 2^31.
constexpr float ROW_LENGTH = 32000, WEIGHTS_LENGTH = 65000;

struct Panels {
    int32_t* words;
    float* scales;
    Index inputs, outputs;
    Index pairs() const { return parts_of(inputs, 2); }
};

// The rows of x as integers.
struct Rounded {
    int32_t* words;
    float* scales;
    Index stride;

    // The memory is this thread's, and holds until it asks again.
    static Rounded with_room(Index rows, Index inputs) {
        static thread_local std::vector<int32_t> words;
        static thread_local std::vector<float> scales;
        Index stride = parts_of(inputs, 32) * 16;
        if (Index(words.size()) < rows * stride) words.resize(rows * stride);
        if (Index(scales.size()) < rows) scales.resize(rows);
        return {words.data(), scales.data(), stride};
    }

    void put(Index row, const float* numbers, Index inputs) const;
};

// It is never under 1e-30, and is not finite if a number is not.
inline float length_of(const float* row, Index count) {
    float squares = dot(row, row, count);
    if (squares > 1e-24f && squares < 1e30f) return std::sqrt(squares);
    double wide = 0;  // The squares of a gradient may underflow in fp32.
    for (Index place = 0; place < count; place++) wide += double(row[place]) * row[place];
    return wide < 1e-60 ? 1e-30f : std::sqrt(wide);
}

// Writes whole vectors, with zeros after the row's end.
INLINE void round_row(const float* row, Index count, float factor, void* to) {
    along(count, [&](auto at) {
        Shorts rounded = __builtin_convertvector((Words)(at.get(row) * factor + ROUNDING), Shorts);
        std::memcpy((int16_t*)to + at.start, &rounded, sizeof rounded);
    });
}

inline void Rounded::put(Index row, const float* numbers, Index inputs) const {
    float length = length_of(numbers, inputs);
    round_row(numbers, inputs, ROW_LENGTH / length, words + row * stride);
    scales[row] = std::isfinite(length) ? length / ROW_LENGTH : NAN;
}

// Fills ROWS x PANEL of `tile`. `ahead` walks through the next panel, so that it comes from memory meanwhile.
template <int ROWS>
void multiply_strip(float* tile, Rounded x, Index row, const Panels& matrix, Index panel, const char* ahead, Index pace) {
    Index pairs = matrix.pairs();
    const int32_t *weights = matrix.words + panel * pairs * PANEL, *words = x.words + row * x.stride;
    Sums sums[ROWS][2];
#pragma GCC unroll 2
    for (Index pair = 0; pair < pairs; pair++, ahead += pace) {
        Words left, right;
        std::memcpy(&left, weights + pair * PANEL, sizeof left);
        std::memcpy(&right, weights + pair * PANEL + LANES, sizeof right);
        __builtin_prefetch(ahead, 0, 2);
        if constexpr (sizeof left == 64) __builtin_prefetch(ahead + pace / 2, 0, 2);  // A pair fills two cache lines.
        UNROLLED for (int i = 0; i < ROWS; i++) {
            Words word = words[i * x.stride + pair] + Words{};
            sums[i][0].add(word, left);
            sums[i][1].add(word, right);
        }
    }
    UNROLLED for (int i = 0; i < ROWS; i++)
        UNROLLED for (int j = 0; j < 2; j++) {
            Whole at{j * LANES};
            Vector scales = at.get(matrix.scales + panel * PANEL);
            at.put(tile + i * PANEL, __builtin_convertvector(sums[i][j].total(), Vector) * scales * x.scales[row + i]);
        }
}

template <int ROWS = STRIP, class... Arguments>
INLINE void multiply_strip_of(Index rows, Arguments&&... arguments) {
    if (rows == ROWS) return multiply_strip<ROWS>(arguments...);
    if constexpr (ROWS > 1) multiply_strip_of<ROWS - 1>(rows, arguments...);
}

// A part of the result, of at most STRIP x PANEL.
struct Tile {
    Rows numbers;
    Index row, rows, column, columns;

    void prefetch(Rows of) const {
        for (Index i = 0; i < rows; i++)
            for (Index j = 0; j < PANEL; j += 16) __builtin_prefetch(of[row + i] + column + j);
    }
};

// out = x W' + residual. `finish` may add to each tile while it is in the nearest cache.
template <class Finish>
int multiply_rounded(Rounded x, Index rows, const Panels& matrix, Rows out, Rows residual, Finish finish) {
    Index pairs = matrix.pairs(), panels = parts_of(matrix.outputs, PANEL), strips = parts_of(rows, STRIP);
    Index bands = parts_of(strips, std::max<Index>(8, WORDS_IN_CACHE / pairs / STRIP));
    return in_parallel(bands * panels, [&](Index number, Scratch) {
        Index band = number / panels, panel = number % panels;
        Index begin = strips * band / bands, end = strips * (band + 1) / bands;
        Index pace = parts_of(4 * PANEL, end - begin), column = panel * PANEL;
        const char* ahead = (const char*)(matrix.words + (panel + 1) * pairs * PANEL);
        for (Index row = begin * STRIP; row < end * STRIP; row += STRIP, ahead += pace * pairs) {
            alignas(64) float numbers[STRIP * PANEL];
            Tile tile{{numbers, PANEL}, row, std::min(STRIP, rows - row), column, std::min(PANEL, matrix.outputs - column)};
            tile.prefetch(out);
            if (residual.data) tile.prefetch(residual);
            multiply_strip_of(tile.rows, numbers, x, row, matrix, panel, ahead, pace);
            finish(tile);
            for (Index i = 0; i < tile.rows; i++) {
                along(tile.columns, [&](auto at) {
                    Vector sum = at.get(tile.numbers[i]);
                    if (residual.data) sum += at.get(residual[row + i] + column);
                    at.put(out[row + i] + column, sum);
                });
            }
        }
    });
}
