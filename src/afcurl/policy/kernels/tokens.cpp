// What is done with a row of logits: drawing a token, and scoring one.
#include "threads.h"

namespace {

// The weights are the probabilities times `total`.
struct Softmax {
    float most, factor, total, entropy;

    Softmax(const float* logits, Index count, float temperature, float* weights)
        : most(largest(logits, count)), factor(1 / temperature) {
        double sum = 0, moment = 0;
        for (Index start = 0; start < count; start += 1024) {  // fp32 would lose the many small weights
            Vector sums{}, moments{};
            along(std::min<Index>(1024, count - start), [&](auto at) {
                Vector gap = (at.get(logits + start, -1e30f) - most) * factor, weight = exponential(gap);
                at.put(weights + start, weight);
                sums += weight;
                moments += weight * (gap < -60.0f ? Vector{} : gap);
            });
            sum += sum_of(sums), moment += sum_of(moments);
        }
        total = sum, entropy = std::log(sum) - moment / sum;
    }

    float logprob(float logit) const { return (logit - most) * factor - std::log(total); }
};

// The first of `count` whose running sum reaches `goal`. It never has weight 0.
template <class Weight>
Index reaching(double goal, Index count, Weight weight) {
    Index last = 0;
    double sum = 0;
    for (Index place = 0; place < count && (sum < goal || sum == 0); place++)
        if (weight(place) > 0) sum += weight(last = place);
    return last;
}

// Only the likeliest tokens are sorted. The floor sinks until those above it hold the nucleus.
Index from_nucleus(const float* weights, Index count, double wanted, double uniform) {
    std::vector<int32_t> best;
    double sum = 0;
    for (float ceiling = INFINITY, floor = 0.01f; sum < wanted && ceiling > 0; ceiling = floor, floor /= 16)
        for (Index token = 0; token < count; token++)
            if (weights[token] > floor && weights[token] <= ceiling) best.push_back(token), sum += weights[token];
    std::stable_sort(best.begin(), best.end(), [&](int32_t a, int32_t b) { return weights[a] > weights[b]; });
    auto weight = [&](Index place) { return weights[best[place]]; };
    Index size = reaching(wanted, best.size(), weight) + 1;
    double mass = 0;
    for (Index place = 0; place < size; place++) mass += weight(place);
    return best[reaching(uniform * mass, size, weight)];
}

}  // namespace

// From each row's temperature, top-p and uniform number to its token, log-probability and entropy.
KERNEL draw(Index rows, Index count, float* logits, float* settings, float* out) {
    return in_parallel(rows, [&](Index row, Scratch scratch) {
        float *own = logits + row * count, *weights = scratch.take(count);
        float temperature = settings[3 * row], top_p = settings[3 * row + 1], uniform = settings[3 * row + 2];
        Softmax softmax(own, count, temperature ? temperature : 1, weights);
        Index token = 0;
        if (!std::isfinite(softmax.entropy)) {
        } else if (!temperature || !top_p) {
            token = std::find(own, own + count, softmax.most) - own;
        } else if (top_p >= 1) {
            token = reaching(double(uniform) * softmax.total, count, [&](Index place) { return weights[place]; });
        } else {
            token = from_nucleus(weights, count, double(top_p) * softmax.total, uniform);
        }
        out[3 * row] = token, out[3 * row + 1] = softmax.logprob(own[token]), out[3 * row + 2] = softmax.entropy;
    });
}

// With `with_grad`, the logits are overwritten with the probabilities, less one at the token.
KERNEL score(Index rows, Index count, Index is_bf16, void* logits, Index* tokens, float temperature, Index with_grad,
             float* logprobs) {
    Numbers numbers{logits, bool(is_bf16)};
    return in_parallel(rows, [&](Index row, Scratch scratch) {
        float *own = numbers.opened(row * count, count, scratch.take(count)), logit = own[tokens[row]];
        float* weights = with_grad ? own : scratch.take(count);
        Softmax softmax(own, count, temperature, weights);
        logprobs[row] = softmax.logprob(logit);
        if (!with_grad) return;
        scale_by(1 / softmax.total, own, count);
        own[tokens[row]] = std::expm1(logprobs[row]);
        numbers.write(row * count, count, own);
    });
}
