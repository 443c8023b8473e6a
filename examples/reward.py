"""A reward with no gold: answer in exactly five words, and stay on the topic."""

import os

import afcurl

MODEL = os.environ.get("MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
STEPS = int(os.environ.get("STEPS", "30"))
SEED = int(os.environ.get("SEED", "42"))

FORMS = ["Tell me about {}.", "What do you know of {}?", "Describe {}.", "What is special about {}?"]
TOPICS = """bees rivers trains clocks volcanoes bread owls bridges music rain deserts candles whales maps gardens robots
snow libraries horses stars bicycles forests kites apples islands pianos wolves mirrors ships caves tea spiders glaciers
drums cats castles rockets trees coins dogs lakes hats tigers clouds cameras frogs mountains books lemons planes"""


def rows(topics):
    return [{"prompt": f"{form.format(t)} Answer in exactly five words.", "topic": t} for t in topics for form in FORMS]


def five_words(completion, row):
    return float(len(completion.split()) == 5)


def nearly_five(completion, row):
    """The base almost never writes five words, so coming close must pay too."""
    return 1 / (1 + abs(len(completion.split()) - 5))


def on_topic(completion, row):
    """Or one sentence would do for every question."""
    return float(row["topic"][:4] in completion.lower())


reward = [five_words, nearly_five, (on_topic, 0.5)]
train, dev, test = rows(TOPICS.split()[:25]), rows(TOPICS.split()[25:30]), rows(TOPICS.split()[30:])
options = {"model": MODEL, "steps": STEPS, "seed": SEED, "max_new_tokens": 24, "settings": {"optimizer.lr": 5e-4}}

run = afcurl.train(data=train, dev=dev, reward=reward, out=f"runs/five-words-{SEED}", **options)
print(afcurl.evaluate(run, test, reward=reward))
for row in afcurl.predict(run, test[:20:4]):
    print(row["prompt"], "->", row["prediction"])
