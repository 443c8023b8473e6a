"""From a DataFrame to predictions: does a pump need service?"""

import os

import numpy as np
import pandas as pd

import afcurl

MODEL = os.environ.get("MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
STEPS = int(os.environ.get("STEPS", "80"))

random = np.random.default_rng(0)
pumps = pd.DataFrame({"heat": random.integers(20, 100, 700), "load": random.integers(10, 100, 700)}).drop_duplicates()
pumps["action"] = np.where(pumps["heat"] >= 70, "service", "run")
train, test = pumps[:-100], pumps[-100:]

run = afcurl.train(model=MODEL, data=train, target="action", steps=STEPS, out="runs/pumps")
print(run)
print(afcurl.evaluate(run, test))

predictions = pd.DataFrame(afcurl.predict(run, test.drop(columns="action")))
print(predictions.head())
