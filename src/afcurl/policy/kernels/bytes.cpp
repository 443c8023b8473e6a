// The frozen product in 8-bit integers, for gradients alone. They need less precision than log-probabilities do.
// It is for AVX2, which multiplies twice as many bytes at a time as it does 16-bit integers.
//
// Each block of 32 inputs, of x and of an output's weights, is scaled to a set length and rounded. A block's sum is at
// most the product of the two lengths, so it fits in 16 bits. The instruction wants x without a sign, so x has 128
// added, and each sum starts from what takes that back. Sums may wrap on the way, and still end right.
#include "integers.h"

#if LANES == 8 && defined(__AVX2__)
#include <immintrin.h>

namespace bytes {

constexpr Index BLOCK = 32, PAIRS = BLOCK / 2, OUTPUTS = 32;
constexpr Index BLOCKS_IN_CACHE = 16;  // of a panel, which every strip reads
// Rounding lengthens a block by under 3, and 130 * 252 is under 2^15.
constexpr float X_LENGTH = 127, BLOCK_LENGTH = 249;
// The instruction saturates where two products pass 2^15, and 255 * 128 does not.
constexpr float LARGEST_PAIR = 127;

// The weights of 32 outputs for one block. Even lanes hold a vector's first 8 outputs, and odd lanes the others.
struct alignas(32) Block {
    int16_t starts[2][16];
    int8_t weights[PAIRS][2][16][2];
    int16_t multipliers[4][8][2];  // Each is a block's scale, as a share of its output's, beside a zero.
};

INLINE __m256i load(const void* from) { return _mm256_loadu_si256((const __m256i*)from); }

float scale_of(const float* block) {
    float largest_pair = 0;
    for (Index i = 0; i < BLOCK; i += 2) {
        float a = block[i], b = block[i + 1];
        largest_pair = std::max({largest_pair, std::abs(a), std::abs(b), std::abs(a + b)});
    }
    return std::max(length_of(block, BLOCK) / BLOCK_LENGTH, largest_pair / LARGEST_PAIR);
}

// Returns the output's scale. `row` has whole blocks.
float pack_output(Block* to, Index blocks, Index output, const float* row, float* scales) {
    Index vector = output / 16, is_odd = output / 8 % 2, lane = output % 8 * 2 + is_odd;
    for (Index block = 0; block < blocks; block++) scales[block] = scale_of(row + block * BLOCK);
    float unit = largest(scales, blocks) / (INT16_MAX - 1);
    for (Index block = 0; block < blocks; block++) {
        float multiplier = std::floor(scales[block] / unit) + 1;
        int16_t rounded[BLOCK];
        round_row(row + block * BLOCK, BLOCK, 1 / (multiplier * unit), rounded);
        int sum = 0;
        for (Index i = 0; i < BLOCK; i++) sum += to[block].weights[i / 2][vector][lane][i % 2] = rounded[i];
        to[block].starts[vector][lane] = -128 * sum;
        to[block].multipliers[output / 8][output % 8][is_odd] = multiplier;
        to[block].multipliers[output / 8][output % 8][1 - is_odd] = 0;
    }
    return unit;
}

// A word holds one pair twice, as only whole words can be broadcast by a load. Returns the block's scale.
INLINE float round_block(const float* block, int32_t* words) {
    float length = length_of(block, BLOCK), factor = X_LENGTH / length;
    auto rounded = [&](Index start) { return _mm256_cvtps_epi32(Whole{start}.get(block) * factor); };
    __m256i packed = _mm256_packs_epi16(_mm256_packs_epi32(rounded(0), rounded(8)), _mm256_packs_epi32(rounded(16), rounded(24)));
    packed = _mm256_permutevar8x32_epi32(packed ^ _mm256_set1_epi8(-128), _mm256_setr_epi32(0, 4, 2, 6, 1, 5, 3, 7));
    _mm256_storeu_si256((__m256i*)words, _mm256_unpacklo_epi16(packed, packed));
    _mm256_storeu_si256((__m256i*)words + 1, _mm256_unpackhi_epi16(packed, packed));
    return std::isfinite(length) ? length / X_LENGTH : NAN;
}

// A strip's words and scales for one block.
struct Strip {
    int32_t words[STRIP][PAIRS];
    float scales[STRIP];
};

// Adds the products of `count` blocks to STRIP x OUTPUTS of `totals`.
void multiply_strip(float* totals, const Strip* x, const Block* block, Index count, const char* ahead, Index pace) {
    for (const Block* end = block + count; block < end; block++, x++) {
        for (const char* next = ahead + pace; ahead < next; ahead += 64) __builtin_prefetch(ahead, 0, 2);
        __m256i sums[STRIP][2];
        UNROLLED for (int i = 0; i < STRIP; i++)
            UNROLLED for (int j = 0; j < 2; j++) sums[i][j] = load(block->starts[j]);
#pragma GCC unroll 16
        for (Index pair = 0; pair < PAIRS; pair++) {
            __m256i left = load(block->weights[pair][0]), right = load(block->weights[pair][1]), first, second;
            UNROLLED for (int i = 0; i < STRIP; i++) {
                asm("vpbroadcastd %4, %3; vpmaddubsw %5, %3, %2; vpmaddubsw %6, %3, %3; vpaddw %2, %0, %0; vpaddw %3, %1, %1"
                    : "+x"(sums[i][0]), "+x"(sums[i][1]), "=&x"(first), "=&x"(second)
                    : "m"(x->words[i][pair]), "x"(left), "x"(right));
            }
        }
        asm volatile("" : "+r"(totals));  // Otherwise a compiler keeps a second copy of the totals on the stack.
        UNROLLED for (int i = 0; i < STRIP; i++) {
            Vector scale = all(x->scales[i]);
            UNROLLED for (int j = 0; j < 4; j++) {
                Vector sum = _mm256_cvtepi32_ps(_mm256_madd_epi16(sums[i][j / 2], load(block->multipliers[j])));
                Whole at{i * OUTPUTS + j * LANES};
                at.put(totals, at.get(totals) + sum * scale);
            }
        }
    }
}

// Rows past the last, and the end of the last block, are zeros.
void round_strip(Strip* to, const float* x, Index rows, Index inputs) {
    for (Index row = 0; row < STRIP; row++)
        for (Index start = 0; start < inputs; start += BLOCK) {
            const float* block = x + row * inputs + start;
            float padded[BLOCK];
            if (row >= rows || start + BLOCK > inputs) {
                std::fill_n(padded, BLOCK, 0.0f);
                if (row < rows) std::copy(block, block + inputs - start, padded);
                block = padded;
            }
            to[start / BLOCK].scales[row] = round_block(block, to[start / BLOCK].words[row]);
        }
}

}  // namespace bytes

KERNEL bytes_in_block() { return sizeof(bytes::Block); }

// `matrix` is inputs x outputs. `scales` has room for whole panels.
KERNEL pack_bytes(Index inputs, Index outputs, float* matrix, bytes::Block* to, float* scales) {
    using namespace bytes;
    Index blocks = parts_of(inputs, BLOCK), stride = blocks * BLOCK + 16;
    return in_parallel(parts_of(outputs, OUTPUTS), [&](Index panel, Scratch scratch) {
        Index first = panel * OUTPUTS, count = std::min(OUTPUTS, outputs - first);
        Rows rows{scratch.take(OUTPUTS * stride), stride};
        std::fill(rows[0], rows[OUTPUTS], 0.0f);
        for (Index input = 0; input < inputs; input++)
            for (Index output = 0; output < count; output++) rows[output][input] = matrix[input * outputs + first + output];
        float* spare = scratch.take(blocks);
        for (Index output = 0; output < OUTPUTS; output++)
            scales[first + output] = pack_output(to + panel * blocks, blocks, output, rows[output], spare);
    });
}

KERNEL multiply_bytes(Index rows, Index inputs, Index outputs, float* x, bytes::Block* weights, float* scales, float* out) try {
    using namespace bytes;
    Index blocks = parts_of(inputs, BLOCK), panels = parts_of(outputs, OUTPUTS), strips = parts_of(rows, STRIP);
    Strip* rounded = (Strip*)Rounded::with_room(strips * blocks, sizeof(Strip) / 2).words;
    int failed = over_rows(rows, STRIP, [&](Index first, Index count, Scratch) {
        round_strip(rounded + first / STRIP * blocks, x + first * inputs, count, inputs);
    });
    Index bands = parts_of(strips, std::max<Index>(8, WORDS_IN_CACHE / (blocks * PAIRS * STRIP)));
    return failed || in_parallel(bands * panels, [&](Index number, Scratch scratch) {
        Index band = number / panels, panel = number % panels, column = panel * OUTPUTS;
        Index begin = strips * band / bands, count = strips * (band + 1) / bands - begin;
        Index pace = parts_of(sizeof(bytes::Block), 64 * count) * 64;
        Rows totals{scratch.take(count * STRIP * OUTPUTS), OUTPUTS}, own = Rows{out, outputs}.from(begin * STRIP, column);
        std::fill(totals[0], totals[count * STRIP], 0.0f);
        for (Index first = 0; first < blocks; first += BLOCKS_IN_CACHE) {
            Index length = std::min(BLOCKS_IN_CACHE, blocks - first);
            const bytes::Block* part = weights + panel * blocks + first;
            for (Index strip = 0; strip < count; strip++) {
                for (Index row = strip * STRIP; first == 0 && row < (strip + 1) * STRIP; row++)
                    for (Index start = 0; start < OUTPUTS; start += 16) __builtin_prefetch(own[row] + start, 0, 2);
                const char* ahead = (const char*)(part + length) + strip * length * pace;
                bytes::multiply_strip(totals[strip * STRIP], rounded + (begin + strip) * blocks + first, part, length, ahead, pace);
            }
        }
        for (Index row = 0; row < std::min(count * STRIP, rows - begin * STRIP); row++) {
            along(std::min(OUTPUTS, outputs - column),
                  [&](auto at) { at.put(own[row], at.get(totals[row]) * at.get(scales + column)); });
        }
    });
} catch (const std::bad_alloc&) {
    return 1;
}
#endif
