// The frozen product in 16-bit integers, of which AVX2 multiplies twice as many at a time as it does floats.
//
// Each row of x, and each output's weights, is scaled to a set length and rounded. A sum is at most the product of the
// two lengths, so it fits in 32 bits. It is exact, and a row's result depends on no other row.
// A panel is 16 outputs. For each pair of inputs it has one word for every output.
#include "vectors.h"

#if defined(__AVX2__)
#include <immintrin.h>

namespace {

typedef int32_t Sums __attribute__((vector_size(32)));

constexpr Index PANEL = 16, STRIP = 6;       // 6 rows of 2 vectors keep 12 sums in registers
constexpr Index PAIRS_IN_CACHE = 64 * 1024;  // of x, which every panel reads
constexpr float ROW_LENGTH = 32000;          // see panels.py

struct Rounded {
    int32_t* pairs;  // for each pair of inputs, one word of every row
    float* scales;
};

// Writes every `step`th word. Returns the scale, which is NaN if a number is not finite.
float round_row(const float* row, Index inputs, int32_t* words, Index step, float* spare) {
    along(inputs, [&](auto at) { at.put(spare, (Vector)((Bits)at.get(row) & 0x7fffffff)); });
    float most = std::max(largest(spare, inputs), 1e-30f), shrink = 1 / most;  // a gradient's squares may underflow
    along(inputs, [&](auto at) { at.put(spare, at.get(row) * shrink); });
    float length = std::sqrt(dot(spare, spare, inputs));
    __m256 stretch = _mm256_set1_ps(length > 0 ? ROW_LENGTH / length : 0);
    std::fill_n(spare + inputs, 8, 0);
    for (Index start = 0; start < inputs; start += 8) {
        __m256i whole = _mm256_cvtps_epi32(_mm256_loadu_ps(spare + start) * stretch);
        __m128i packed = _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
        std::memcpy(spare + start / 2, &packed, sizeof packed);
    }
    for (Index pair = 0; 2 * pair < inputs; pair++) std::memcpy(words + pair * step, spare + pair, 4);
    return length / ROW_LENGTH * most;
}

// `ahead` walks through the next panel, so that it comes from memory while this one is computed.
template <int ROWS>
void strip(Rows out, Index columns, Rounded x, Rounded panel, Index pairs, const char* ahead, Index pace) {
    Sums low[ROWS] = {}, high[ROWS] = {};
#pragma GCC unroll 2
    for (Index k = 0; k < pairs; k++, ahead += pace) {
        Sums first, second, product;
        std::memcpy(&first, panel.pairs + k * PANEL, sizeof first);
        std::memcpy(&second, panel.pairs + k * PANEL + PANEL / 2, sizeof second);
        __builtin_prefetch(ahead, 0, 2);
#pragma GCC unroll 6
        for (int row = 0; row < ROWS; row++) {
            // Written out, as a compiler would start more products than there are registers for.
            Sums pair = x.pairs[k * ROWS + row] + Sums{}, left = low[row], right = high[row];
            asm("vpmaddwd %3, %4, %2; vpaddd %2, %0, %0; vpmaddwd %3, %5, %2; vpaddd %2, %1, %1"
                : "+x"(left), "+x"(right), "=&x"(product)
                : "x"(pair), "x"(first), "x"(second));
            low[row] = left, high[row] = right;
        }
    }
    float sums[ROWS][PANEL];
#pragma GCC unroll 6
    for (int row = 0; row < ROWS; row++) {
        _mm256_storeu_ps(sums[row], _mm256_cvtepi32_ps((__m256i)low[row]));
        _mm256_storeu_ps(sums[row] + PANEL / 2, _mm256_cvtepi32_ps((__m256i)high[row]));
    }
    for (int row = 0; row < ROWS; row++) {
        along(columns, [&](auto at) { at.put(out[row], at.get(sums[row]) * at.get(panel.scales) * x.scales[row]); });
    }
}

constexpr decltype(&strip<1>) STRIPS[] = {nullptr, strip<1>, strip<2>, strip<3>, strip<4>, strip<5>, strip<6>};

Index parts_of(Index whole, Index most) { return (whole + most - 1) / most; }

}  // namespace

// `room` has a word for each pair of x, and then one for each row.
KERNEL multiply_panels(Index rows, Index inputs, Index outputs, float* x, int32_t* room, int32_t* weights, float* scales,
                       float* out) {
    Index pairs = parts_of(inputs, 2), panels = parts_of(outputs, PANEL), strips = parts_of(rows, STRIP);
    float* x_scales = (float*)(room + rows * pairs);
    auto first_of = [&](Index part) { return rows * part / strips; };
    int failed = in_parallel(strips, [&](Index part, Scratch scratch) {
        Index first = first_of(part), count = first_of(part + 1) - first;
        float* spare = scratch.take(inputs + 8);
        for (Index row = 0; row < count; row++) {
            x_scales[first + row] = round_row(x + (first + row) * inputs, inputs, room + first * pairs + row, count, spare);
        }
    });
    Index bands = parts_of(strips, std::max<Index>(4, PAIRS_IN_CACHE / pairs / STRIP));
    Index groups = std::min(panels, std::max(parts_of(12, bands), parts_of(panels, 96)));
    return failed || in_parallel(bands * groups, [&](Index number, Scratch) {
        Index band = number / groups, group = number % groups;
        Index begin = strips * band / bands, end = strips * (band + 1) / bands, pace = parts_of(4 * PANEL, end - begin);
        for (Index panel = panels * group / groups; panel < panels * (group + 1) / groups; panel++) {
            Rounded own{weights + panel * pairs * PANEL, scales + panel * PANEL};
            const char* ahead = (const char*)(own.pairs + pairs * PANEL);
            for (Index part = begin; part < end; part++, ahead += pace * pairs) {
                Index first = first_of(part), columns = std::min(PANEL, outputs - panel * PANEL);
                STRIPS[first_of(part + 1) - first](Rows{out, outputs}.from(first, panel * PANEL), columns,
                                                   {room + first * pairs, x_scales + first}, own, pairs, ahead, pace);
            }
        }
    });
}
#endif
