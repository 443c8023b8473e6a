// Attention in which each sequence lists where its keys stand. So sequences share a prefix's keys, and read no padding.
#include "attention.h"
#include "matrices.h"
#include "threads.h"

namespace {

constexpr Index FEW_QUERIES = 16, TOKENS_IN_TILE = 8, KEYS_IN_TILE = 32, VALUES_IN_TILE = 8, KEYS_AHEAD = 8;

struct Heads {
    Numbers numbers;
    Index stride, head_stride;  // from token to token, and from head to head
    Index start(Index token, Index head) const { return token * stride + head * head_stride; }
};

// One head of the rows at some places, in fp32. If it `FETCHES`, taking a row starts to fetch a later one.
template <bool FETCHES>
struct Listed {
    const float* data;
    const int32_t* places;
    Index stride, width, count;

    INLINE const float* operator[](Index row) const {
        const float* ahead = data + places[std::min(row + KEYS_AHEAD, count - 1)] * stride;
        for (Index start = 0; FETCHES && start < width; start += 16) __builtin_prefetch(ahead + start);
        return data + places[row] * stride;
    }
};

Index rounded_up(Index count) { return (count + LANES - 1) / LANES * LANES; }

// One piece and one key head. The query heads that share that head are rows of one product.
struct Task {
    const Attention& a;
    Piece piece;
    Index head, group, width, skipped, keys, stride;
    const int32_t* places;

    Task(const Attention& a, Index number)
        : a(a), piece(a.pieces[number % a.piece_count]), head(number / a.piece_count), group(a.heads / a.key_heads),
          width(a.width), skipped(a.window ? std::max<Index>(0, piece.length - piece.count - a.window + 1) : 0),
          keys(piece.length - skipped), stride((keys + 15) / 16 * 16 | 16),  // a power of two would thrash the cache
          places(a.places + piece.first_place + skipped) {}

    Index seen_by(Index token) const { return keys - piece.count + token + 1; }

    template <bool FETCHES>
    Listed<FETCHES> listed(Heads from, Index first) const {
        return {(float*)from.numbers.data + from.start(0, head), places + first, from.stride, width, keys - first};
    }

    Rows gathered(Heads from, Index first, Index count, float* to) const {
        for (Index key = first; key < first + count; key++) {
            Index ahead = from.start(places[std::min(key + KEYS_AHEAD, keys - 1)], head);
            for (char *at = from.numbers.address(ahead), *end = from.numbers.address(ahead + width); at < end; at += 64)
                __builtin_prefetch(at);
            from.numbers.read(from.start(places[key], head), width, to + (key - first) * width);
        }
        return {to, width};
    }

    Rows transposed(Rows from, float* to) const {
        for (Index start = 0; start < keys; start += LANES)
            for (Index i = 0; i < width; i++)
                for (Index key = start; key < start + LANES; key++) to[i * stride + key] = key < keys ? from[key][i] : 0;
        return {to, stride};
    }

    Index offset(Heads of, Index token) const { return (piece.first_query + token) * of.stride + head * group * width; }

    Rows read(Heads from, Index first, Index count, float factor, float* to) const {
        for (Index token = 0; token < count; token++)
            from.numbers.read(offset(from, first + token), group * width, to + token * group * width);
        scale_by(factor, to, count * group * width);
        return {to, width};
    }

    void write(Heads to, Index first, Index count, Rows from) const {
        for (Index token = 0; token < count; token++)
            to.numbers.write(offset(to, first + token), group * width, from[token * group]);
    }

    // Keys that a token does not see get weight 0.
    void softmax(Rows scores, Index first, Index count) const {
        Index length = rounded_up(seen_by(first + count - 1));
        for (Index row = 0; row < count * group; row++) {
            float* own = scores[row];
            Index end = seen_by(first + row / group);
            std::fill(own, own + (a.window ? std::max<Index>(0, end - a.window) : 0), -INFINITY);
            std::fill(own + end, own + length, -INFINITY);
            float most = largest(own, length);
            Vector sum{};
            along(length, [&](auto at) {
                Vector weight = exponential(at.get(own) - most);
                at.put(own, weight);
                sum += weight;
            });
            scale_by(1 / sum_of(sum), own, length);
        }
    }

    // As in decoding, where each key is used too little to pay for transposing it.
    void attend_few(Heads query, Heads key, Heads value, Heads out, Scratch scratch) const {
        Index rows = piece.count * group;
        Rows queries = read(query, 0, piece.count, a.scale, scratch.take(rows * width));
        Rows scores{scratch.take(rows * stride), stride}, result{scratch.take(rows * width), width};
        if (!a.is_bf16) {
            dots(scores, queries, listed<true>(key, 0), {rows, keys, width});
            softmax(scores, 0, piece.count);
            for (Index first = 0; first < keys; first += VALUES_IN_TILE) {
                Index count = std::min(VALUES_IN_TILE, keys - first);
                for (Index row = 0; row < count; row++) listed<true>(value, first)[row];
                multiply(first ? ADD : REPLACE, result, scores.from(0, first), listed<false>(value, first), {rows, width, count});
            }
            return write(out, 0, piece.count, result);
        }
        float* tile = scratch.take(KEYS_IN_TILE * width);
        for (Index first = 0; first < keys; first += KEYS_IN_TILE) {
            Index count = std::min(KEYS_IN_TILE, keys - first);
            dots(scores.from(0, first), queries, gathered(key, first, count, tile), {rows, count, width});
        }
        softmax(scores, 0, piece.count);
        for (Index first = 0; first < keys; first += KEYS_IN_TILE) {
            Index count = std::min(KEYS_IN_TILE, keys - first);
            Rows values = gathered(value, first, count, tile);
            multiply(first ? ADD : REPLACE, result, scores.from(0, first), values, {rows, width, count});
        }
        write(out, 0, piece.count, result);
    }

    void attend_many(Heads query, Heads key, Heads value, Heads out, Scratch scratch) const {
        Index most = TOKENS_IN_TILE * group;
        float *spare = scratch.take(keys * width), *tile = scratch.take(most * width);
        Rows by_column = transposed(gathered(key, 0, keys, spare), scratch.take(width * stride));
        Rows values = gathered(value, 0, keys, spare), scores{scratch.take(most * stride), stride};
        for (Index first = 0; first < piece.count; first += TOKENS_IN_TILE) {
            Index count = std::min(TOKENS_IN_TILE, piece.count - first), rows = count * group;
            Index seen = seen_by(first + count - 1);
            Rows own = read(query, first, count, a.scale, tile);
            multiply(REPLACE, scores, own, by_column, {rows, rounded_up(seen), width});
            softmax(scores, first, count);
            multiply(REPLACE, own, scores, values, {rows, width, seen});
            write(out, first, count, own);
        }
    }

    // The weights are computed again, so that the forward pass keeps none.
    void back(Heads query, Heads key, Heads value, Heads grad, Heads grad_query, Rows grad_keys, Rows grad_values,
              Scratch scratch) const {
        Index most = TOKENS_IN_TILE * group;
        float *spare = scratch.take(keys * width), *for_query = scratch.take(most * width);
        float* for_grad = scratch.take(most * width);
        Rows values_by_column = transposed(gathered(value, 0, keys, spare), scratch.take(width * stride));
        Rows by_row = gathered(key, 0, keys, spare), by_column = transposed(by_row, scratch.take(width * stride));
        Rows weights{scratch.take(most * stride), stride}, grad_scores{scratch.take(most * stride), stride};
        for (Rows sums : {grad_keys, grad_values}) std::fill(sums[0], sums[keys], 0.0f);
        for (Index first = 0; first < piece.count; first += TOKENS_IN_TILE) {
            Index count = std::min(TOKENS_IN_TILE, piece.count - first), rows = count * group;
            Index seen = seen_by(first + count - 1), length = rounded_up(seen);
            Rows queries = read(query, first, count, a.scale, for_query), own = read(grad, first, count, 1, for_grad);
            multiply(REPLACE, weights, queries, by_column, {rows, length, width});
            softmax(weights, first, count);
            multiply(REPLACE, grad_scores, own, values_by_column, {rows, length, width});
            for (Index row = 0; row < rows; row++) {
                float *weight = weights[row], *grad_score = grad_scores[row], mean = dot(weight, grad_score, length);
                along(length, [&](auto at) { at.put(grad_score, at.get(weight) * (at.get(grad_score) - mean)); });
            }
            multiply(ADD, grad_values, Transposed{weights}, own, {seen, width, rows});
            multiply(ADD, grad_keys, Transposed{grad_scores}, queries, {seen, width, rows});
            multiply(REPLACE, own, grad_scores, by_row, {rows, width, seen});
            scale_by(a.scale, own.data, rows * width);
            write(grad_query, first, count, own);
        }
    }
};

Heads heads_of(const Attention& a, void* data, Index stride) { return {{data, bool(a.is_bf16)}, stride, a.width}; }

void store(const Attention& a, Heads from, Heads to) {
    for (Piece* piece = a.pieces; piece < a.pieces + a.piece_count; piece++)
        for (Index token = 0; token < piece->count; token++) {
            Index place = a.places[piece->first_place + piece->length - piece->count + token];
            for (Index head = 0; head < a.key_heads; head++) {
                Index start = from.start(piece->first_query + token, head);
                std::copy(from.numbers.address(start), from.numbers.address(start + a.width),
                          to.numbers.address(to.start(place, head)));
            }
        }
}

}  // namespace

// With a cache, the new keys and values are first stored in it. Without one, places are rows of `key` and `value`.
KERNEL attend(const Attention& a, void* query, Index query_stride, void* key, Index key_stride, void* value,
              Index value_stride, void* cached_keys, void* cached_values, void* out) {
    Heads queries = heads_of(a, query, query_stride), outs = heads_of(a, out, a.heads * a.width);
    Heads both[] = {heads_of(a, key, key_stride), heads_of(a, value, value_stride)};
    for (int which = 0; cached_keys && which < 2; which++) {
        Heads cached{{which ? cached_values : cached_keys, bool(a.is_bf16)}, a.width, a.cached_places * a.width};
        store(a, both[which], cached);
        both[which] = cached;
    }
    return in_parallel(a.piece_count * a.key_heads, [&](Index number, Scratch scratch) {
        Task task(a, number);
        bool is_few = task.piece.count * task.group <= FEW_QUERIES;
        (task.*(is_few ? &Task::attend_few : &Task::attend_many))(queries, both[0], both[1], outs, scratch);
    });
}

// Tasks that share keys each leave their own part of the gradient in `parts`, and those are then added in order.
KERNEL attend_back(const Attention& a, void* query, Index query_stride, void* key, Index key_stride, void* value,
                   Index value_stride, Index tokens, void* grad, Index* part_starts, float* parts, void* grad_query,
                   void* grad_key, void* grad_value) {
    Index width = a.width, all_parts = part_starts[a.piece_count];
    auto part = [&](Index which, Index number) {
        Index head = number / a.piece_count, piece = number % a.piece_count;
        return Rows{parts + ((which * a.key_heads + head) * all_parts + part_starts[piece]) * width, width};
    };
    int failed = in_parallel(a.piece_count * a.key_heads, [&](Index number, Scratch scratch) {
        Task(a, number).back(heads_of(a, query, query_stride), heads_of(a, key, key_stride),
                             heads_of(a, value, value_stride), heads_of(a, grad, a.heads * width),
                             heads_of(a, grad_query, a.heads * width), part(0, number), part(1, number), scratch);
    });
    return failed ? failed : in_parallel(2 * a.key_heads, [&](Index both, Scratch scratch) {
        Index which = both % 2, head = both / 2;
        Rows sums{scratch.take(tokens * width), width};
        std::fill(sums[0], sums[tokens], 0.0f);
        for (Index number = head * a.piece_count; number < (head + 1) * a.piece_count; number++) {
            Task task(a, number);
            Rows own = part(which, number);
            for (Index seen = 0; seen < task.keys; seen++) add_to(sums[task.places[seen]], own[seen], width);
        }
        Numbers to{which ? grad_value : grad_key, bool(a.is_bf16)};
        for (Index token = 0; token < tokens; token++) to.write((token * a.key_heads + head) * width, width, sums[token]);
    });
}
