"""Time greedy decoding in OpenVINO GenAI. peers.py runs this with the Python that has that package."""

import json
import sys
import time
from random import Random

import numpy
import openvino
import openvino_genai


def main():
    folder, rows, prompt_tokens, new_tokens = sys.argv[1], *map(int, sys.argv[2:])
    scheduler = openvino_genai.SchedulerConfig()
    scheduler.max_num_batched_tokens = rows * prompt_tokens
    scheduler.cache_size = 2  # GB
    pipeline = openvino_genai.ContinuousBatchingPipeline(folder, scheduler, "CPU")
    for tokens in (4, new_tokens):  # The first round only warms up.
        config = openvino_genai.GenerationConfig(max_new_tokens=tokens + 1, ignore_eos=True, do_sample=False)
        prompts = [Random(row).choices(range(100, 9000), k=prompt_tokens) for row in range(rows)]
        handles = [
            pipeline.add_request(row, openvino.Tensor(numpy.array([prompt], numpy.int64)), config)
            for row, prompt in enumerate(prompts)
        ]
        pipeline.step()  # This reads every prompt.
        started, steps = time.perf_counter(), 0
        while pipeline.has_non_finished_requests():
            pipeline.step()
            steps += 1
        seconds = time.perf_counter() - started
        assert steps == tokens
        assert all(len(handle.read_all()[0].generated_ids) == tokens + 1 for handle in handles)
    print(json.dumps({"rate": rows * new_tokens / seconds, "tokens": rows * new_tokens}))


if __name__ == "__main__":
    main()
