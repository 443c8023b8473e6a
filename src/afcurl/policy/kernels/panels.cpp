// The frozen product in fp32 on weights held in bf16, for a CPU with 16 vector registers.
// A panel is 2 * LANES outputs. For each input it has one word for every two outputs, which a shift or a mask widens.
#include "vectors.h"

namespace {

constexpr Index PANEL = 2 * LANES, STRIP = 6;                      // 6 rows of 2 vectors keep 12 sums in registers
constexpr Index MOST_INPUTS = 1536, NUMBERS_IN_CACHE = 64 * 1024;  // of x, which every panel reads

// `ahead` walks through the next panel, so that it comes from memory while this one is computed.
template <int ROWS>
void strip(Into into, Rows out, Index columns, Rows x, const uint32_t* panel, Index inputs, const char* ahead,
           Index pace) {
    Vector low[ROWS] = {}, high[ROWS] = {};
#pragma GCC unroll 2
    for (Index k = 0; k < inputs; k++, ahead += pace) {
        Bits pairs;
        std::memcpy(&pairs, panel + k * LANES, sizeof pairs);
        __builtin_prefetch(ahead, 0, 2);
        Vector first = (Vector)(pairs << 16), second = (Vector)(pairs & 0xffff0000);
        for (int row = 0; row < ROWS; row++) low[row] += x[row][k] * first, high[row] += x[row][k] * second;
    }
    for (int row = 0; row < ROWS; row++) {
        float sums[PANEL];
        Whole{0}.put(sums, low[row]), Whole{LANES}.put(sums, high[row]);
        along(columns, [&](auto at) { at.put(out[row], into == ADD ? at.get(out[row]) + at.get(sums) : at.get(sums)); });
    }
}

constexpr decltype(&strip<1>) STRIPS[] = {nullptr, strip<1>, strip<2>, strip<3>, strip<4>, strip<5>, strip<6>};

Index parts_of(Index whole, Index most) { return (whole + most - 1) / most; }

}  // namespace

KERNEL panel_width() { return PANEL; }

KERNEL multiply_panels(Index rows, Index inputs, Index outputs, float* x, uint32_t* weights, float* out) {
    Index panels = parts_of(outputs, PANEL), depth = parts_of(inputs, parts_of(inputs, MOST_INPUTS));
    Index all_strips = parts_of(rows, STRIP), bands = parts_of(all_strips, NUMBERS_IN_CACHE / depth / STRIP);
    Index groups = std::min(panels, std::max(parts_of(12, bands), parts_of(panels, 96)));
    return in_parallel(bands * groups, [&](Index number, Scratch) {
        Index band = number / groups, group = number % groups;
        Index begin = all_strips * band / bands, end = all_strips * (band + 1) / bands;
        for (Index start = 0; start < inputs; start += depth) {
            Index length = std::min(depth, inputs - start), pace = parts_of(4 * LANES, end - begin);
            for (Index panel = panels * group / groups; panel < panels * (group + 1) / groups; panel++) {
                const uint32_t* own = weights + (panel * inputs + start) * LANES;
                const char* ahead = (const char*)(own + inputs * LANES);
                for (Index part = begin; part < end; part++, ahead += pace * length) {
                    Index first = rows * part / all_strips, count = rows * (part + 1) / all_strips - first;
                    STRIPS[count](start ? ADD : REPLACE, Rows{out, outputs}.from(first, panel * PANEL),
                                  std::min(PANEL, outputs - panel * PANEL), Rows{x, inputs}.from(first, start), own,
                                  length, ahead, pace);
                }
            }
        }
    });
}
