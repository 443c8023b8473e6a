// Vectors of the CPU's own width, and the arithmetic on rows of numbers that the kernels share. It is all in fp32.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

#define KERNEL extern "C" __attribute__((visibility("default"))) int
#define INLINED __attribute__((always_inline))
#define INLINE inline INLINED
#define UNROLLED _Pragma("GCC unroll 8")

using Index = int64_t;

#ifndef LANES
#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif
#endif

typedef float Vector __attribute__((vector_size(4 * LANES)));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));
typedef float Four __attribute__((vector_size(16)));

constexpr float ROUNDING = 12582912.0f;  // Adding 1.5 * 2^23 leaves the nearest integer in the lowest bits.

INLINE Index parts_of(Index whole, Index most) { return (whole + most - 1) / most; }

INLINE Vector all(float x) { return x - Vector{}; }

INLINE float sum_of(Vector v) {
    Four parts[LANES / 4];
    std::memcpy(parts, &v, sizeof v);
    for (int i = 1; i < LANES / 4; i++) parts[0] += parts[i];
    Four halves = parts[0] + Four{parts[0][2], parts[0][3], parts[0][2], parts[0][3]};
    return halves[0] + halves[1];
}

struct Whole {
    Index start;
    INLINE Vector get(const float* row, float = 0) const {
        Vector v;
        std::memcpy(&v, row + start, sizeof v);
        return v;
    }
    INLINE void put(float* row, Vector v) const { std::memcpy(row + start, &v, sizeof v); }
};

// The end of a row that does not fill a vector. `rest` stands in the other lanes.
struct Tail {
    Index start, count;
    Vector get(const float* row, float rest = 0) const {
        Vector v = all(rest);
        std::memcpy(&v, row + start, 4 * count);
        return v;
    }
    void put(float* row, Vector v) const { std::memcpy(row + start, &v, 4 * count); }
};

template <class Work>
INLINE void along(Index length, Work work) {
    Index start = 0;
    for (; start + LANES <= length; start += LANES) work(Whole{start});
    if (start < length) work(Tail{start, length - start});
}

// Below -60 it is 0, as denormal numbers slow a CPU a hundredfold. NaN stays NaN.
INLINE Vector exponential(Vector x) {
    Vector bounded = x < -60.0f ? all(-60) : x > 60.0f ? all(60) : x;
    Vector shifted = bounded * 1.44269504f + ROUNDING, twos = shifted - ROUNDING;
    Vector r = bounded - twos * 0.693359375f + twos * 2.12194440e-4f;
    Vector series = 1 + r * (1 + r * (0.5f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f))))));
    return x < -60.0f ? Vector{} : series * (Vector)(((Bits)shifted + 127) << 23);
}

INLINE float largest_lane(Vector v) {
    float most = v[0];
    for (int lane = 1; lane < LANES; lane++) most = std::max(most, float(v[lane]));
    return most;
}

INLINE float largest(const float* row, Index length) {
    Vector most = all(-INFINITY);
    along(length, [&](auto at) {
        Vector v = at.get(row, -INFINITY);
        most = v > most ? v : most;
    });
    return largest_lane(most);
}

INLINE float largest_size(const float* row, Index length) {
    Vector most{};
    along(length, [&](auto at) {
        Vector size = (Vector)((Bits)at.get(row) & 0x7fffffff);
        most = size > most ? size : most;
    });
    return largest_lane(most);
}

// It keeps four sums, as one would wait for each addition.
INLINE float dot(const float* a, const float* b, Index length) {
    Vector sums[4] = {};
    Index start = 0;
    for (; start + 4 * LANES <= length; start += 4 * LANES)
        UNROLLED for (int i = 0; i < 4; i++) sums[i] += Whole{start + i * LANES}.get(a) * Whole{start + i * LANES}.get(b);
    along(length - start, [&](auto at) { sums[0] += at.get(a + start) * at.get(b + start); });
    return sum_of((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

INLINE void scale_by(float factor, float* row, Index length) {
    along(length, [&](auto at) { at.put(row, at.get(row) * factor); });
}

INLINE void add_to(float* sum, const float* row, Index length) {
    along(length, [&](auto at) { at.put(sum, at.get(sum) + at.get(row)); });
}

// 1 / the root of a row's mean square.
INLINE float norm_factor(const float* row, Index width, float eps) {
    return 1 / std::sqrt(dot(row, row, width) / width + eps);
}

// Turns the gradient of an RMS norm's output into that of its input, in place.
INLINE void norm_back(float* grad, const float* input, const float* weight, Index width, float eps) {
    along(width, [&](auto at) { at.put(grad, at.get(grad) * at.get(weight)); });
    float factor = norm_factor(input, width, eps), radial = dot(grad, input, width) * factor * factor / width;
    along(width, [&](auto at) { at.put(grad, (at.get(grad) - at.get(input) * radial) * factor); });
}

// A tensor's numbers, in fp32 or bf16.
struct Numbers {
    void* data;
    bool is_bf16;

    INLINE void read(Index start, Index count, float* __restrict to) const {
        if (!is_bf16) {
            const float* from = (const float*)data + start;
            return along(count, [&](auto at) { at.put(to, at.get(from)); });
        }
        const uint16_t* __restrict from = (const uint16_t*)data + start;
        for (Index i = 0; i < count; i++) {
            uint32_t bits = uint32_t(from[i]) << 16;
            std::memcpy(to + i, &bits, 4);
        }
    }

    INLINE void write(Index start, Index count, const float* from) const {
        if (!is_bf16) {
            if (float* to = (float*)data + start; to != from) std::memcpy(to, from, 4 * count);
            return;
        }
        uint16_t* __restrict to = (uint16_t*)data + start;
        for (Index i = 0; i < count; i++) {
            uint32_t bits;
            std::memcpy(&bits, from + i, 4);
            bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
            to[i] = is_nan ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // to the nearest, and ties to even
        }
    }

    // Where to compute what is then given to `write`. In fp32 that is the tensor itself.
    float* blank(Index start, float* spare) const { return is_bf16 ? spare : (float*)data + start; }

    float* opened(Index start, Index count, float* spare) const {
        if (is_bf16) read(start, count, spare);
        return blank(start, spare);
    }

    char* address(Index place) const { return (char*)data + place * (is_bf16 ? 2 : 4); }
};
