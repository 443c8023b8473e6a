// Runs every kernel on seeded numbers, and prints what each gives. It needs no Python, so an emulator can run it.
#include <cstdio>

namespace {

using Floats = std::vector<float>;

Floats seeded(Index count, float size = 1) {
    static uint32_t state = 1;
    Floats numbers(count);
    for (float& number : numbers) number = int8_t((state = state * 1664525 + 1013904223) >> 24) * size / 128;
    return numbers;
}

void print(const char* name, const Floats& numbers) {
    std::printf("%s", name);
    for (float number : numbers) std::printf(" %.9g", number);
    std::puts("");
}

struct Layer {
    Floats a, b, norm, bias, scales;
    std::vector<int32_t> words;
    Panels panels;
    Projection projection;

    Layer(Index inputs, Index outputs, Before before) : scales(outputs + PANEL), words((inputs + 1) * (outputs + PANEL)) {
        Index rank = 3, edge = outputs / 3;
        a = seeded(2 * rank * inputs, 0.125);
        b = seeded(rank * outputs, 0.125);
        norm = seeded(inputs);
        bias = seeded(outputs, 0.125);
        panels = {words.data(), scales.data(), inputs, outputs};
        pack_panels(panels, seeded(inputs * outputs, 0.125).data(), false);
        projection = {a.data(), b.data(), norm.data(), bias.data(), &panels, 2, rank, inputs, outputs,
                      {0, edge}, {edge, outputs}, before, false, 1e-5};
    }
};

void products(Index rows, Index inputs, Index outputs) {
    Layer layer(inputs, outputs, SWIGLU);
    const Projection& p = layer.projection;
    Floats x = seeded(2 * rows * inputs), y(rows * outputs), low(rows * p.ranks()), grad_x = seeded(rows * inputs);
    multiply_panels(layer.panels, rows, x.data(), y.data());
    print("multiply_panels", y);
    project(p, rows, x.data(), nullptr, low.data(), y.data(), y.data());
    print("project", y);
    Floats grad_low(low.size()), grad_a(layer.a.size()), grad_b(layer.b.size()), grad_input(x.size());
    leave_back(p, rows, rows, y.data(), low.data(), grad_low.data(), grad_b.data());
    print("leave_back", grad_b);
    enter_back(p, rows, rows, x.data(), nullptr, grad_x.data(), grad_low.data(), grad_input.data(), grad_a.data());
    print("enter_back", grad_input);
    print("enter_back", grad_a);
}

void blocks() {
    Index hidden = 70, width = 22, heads = 6, key_heads = 2, inner = 90, rows = 27, room = 32;
    Index stride = (heads + 2 * key_heads) * width;
    Layer qkv(hidden, stride, NORM), out(heads * width, hidden, NOTHING), up(hidden, 2 * inner, NORM), down(inner, hidden, SWIGLU);
    std::vector<int32_t> places(room);
    for (Index place = 0; place < room; place++) places[place] = place;
    Piece prompt{0, rows, 0, rows}, token{0, 1, 0, rows + 1};
    Attention attention{&prompt, places.data(), 1, 0, heads, key_heads, width, 0, false, 0.3};
    Block block{&qkv.projection, &out.projection, &up.projection, &down.projection, nullptr, attention};
    Floats keys(room * key_heads * width), values(keys.size()), cos = seeded(rows * width), sin = seeded(rows * width);
    Floats low(rows * 6), projected(rows * stride), attended(rows * heads * width), gates(rows * 2 * inner);
    float* caches[] = {keys.data(), values.data()};
    for (Piece* piece : {&prompt, &token}) {
        Floats x = seeded(piece->count * hidden);
        run_blocks(&block, 1, piece->count, x.data(), cos.data(), sin.data(), piece, places.data(), 1, room, caches,
                   low.data(), projected.data(), attended.data(), gates.data());
        print("run_blocks", x);
    }
    Index starts[] = {0, rows};
    Floats parts(2 * keys.size()), grad_query(attended.size()), grad_key(rows * key_heads * width), grad_value(grad_key.size());
    float *query = projected.data(), *key = query + heads * width, *value = key + key_heads * width;
    attend_back(attention, query, stride, key, stride, value, stride, rows, attended.data(), starts, parts.data(),
                grad_query.data(), grad_key.data(), grad_value.data());
    for (const Floats& grad : {grad_query, grad_key, grad_value}) print("attend_back", grad);
}

void tokens() {
    Floats logits = seeded(3 * 301, 8), settings{0, 1, 0.5, 0.7, 0.9, 0.3, 1, 1, 0.8}, drawn(9), logprobs(3);
    draw(3, 301, logits.data(), settings.data(), drawn.data());
    print("draw", drawn);
    Index chosen[] = {0, 17, 300};
    score(3, 301, false, logits.data(), chosen, 0.7, true, logprobs.data());
    print("score", logprobs);
    print("score", logits);
}

}  // namespace

int main() {
    use_threads([](Index begin, Index end, Index, void (*work)(Index, Index, void*), void* context) {
        work(begin, end, context);
        return 0;
    });
    std::printf("lanes %d\n", LANES);
    for (Index rows = 1; rows <= 9; rows++) products(rows, 37 * rows, 131);
    blocks();
    tokens();
}
