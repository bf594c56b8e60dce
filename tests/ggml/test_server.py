"""llama-server on loopback."""

import json
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import gguf
import numpy as np
import pytest
from language_models import File, Shelf
from llama_tools import CACHE, ON_OARLOCK, STOCK, listening, relative_error

SHELF = Shelf(CACHE)
SMOL, GRANITE = File("SmolLM2-360M", "Q8_0"), File("Granite-1B-A400M", "Q4_K_M")
FRANCE = "The capital of France is"
# Users leave at different times, and their cells go to those who stay.
USERS = [
    {"prompt": "Once upon a time, in a village by the sea,", "n_predict": 20},
    {"prompt": "def quicksort(items):", "n_predict": 70},
    {"prompt": "A list of the rivers of Europe, and where each one ends. " * 12, "n_predict": 45},
    {"prompt": "An oarlock is", "n_predict": 140, "temperature": 0.9, "seed": 3},
    {"prompt": "Bread needs flour, water,", "n_predict": 60},
    {"prompt": "1, 1, 2, 3, 5, 8,", "n_predict": 50},
]


@pytest.fixture
def serve(tmp_path):
    @contextmanager
    def start(file, *options, env=ON_OARLOCK):
        log = tmp_path / "server.log"
        common = "-m", SHELF.path_of(file), "-t", 2, "-c", 2048
        with listening("llama-server", *common, *options, log=log, env=env) as port:
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

            def post(path, **body):
                while True:
                    try:
                        return json.load(
                            opener.open(f"http://127.0.0.1:{port}/{path}", json.dumps(body).encode())
                        )
                    except urllib.error.HTTPError as error:
                        assert error.code == 503, error.read()  # The model is loading.
                        time.sleep(0.1)

            yield post
        assert ("Left to ggml" in log.read_text()) == (env is ON_OARLOCK)

    return start


def complete(post, **request):
    return post("completion", **{"temperature": 0, "return_tokens": True, "ignore_eos": True} | request)


def likeliest(post, **request):
    """The log probabilities of the ten likeliest next tokens."""
    (step,) = complete(post, n_predict=1, n_probs=10, **request)["completion_probabilities"]
    return {each["id"]: each["logprob"] for each in step["top_logprobs"]}


def all_at_once(post, users):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda user: complete(post, **user), users))


@pytest.mark.parametrize("file", [SMOL, GRANITE], ids=str)
def test_four_users_at_once_each_get_what_they_get_alone(serve, file):
    users = [user | {"n_probs": 3} for user in USERS]
    with serve(file, "-np", 1) as post:
        alone = [complete(post, cache_prompt=False, **user)["completion_probabilities"] for user in users]
    with serve(file) as post:
        for _ in range(2):
            assert [answer["completion_probabilities"] for answer in all_at_once(post, users)] == alone


def test_speculative_decoding_changes_no_token(serve):
    users = [user | {"temperature": 0} for user in USERS]
    with serve(SMOL, "-np", 1) as post:
        alone = [complete(post, **user)["tokens"] for user in users]
    draft = CACHE / "models/SmolLM2-135M-Instruct-Q4_0.gguf"
    with serve(SMOL, "-md", draft, "--spec-type", "draft-simple") as post:
        answers = all_at_once(post, users)
    assert [answer["tokens"] for answer in answers] == alone
    drafted, accepted = (
        sum(each["timings"][key] for each in answers) for key in ("draft_n", "draft_n_accepted")
    )
    assert 0 < accepted < drafted


def write_adapter(path):
    writer, random = gguf.GGUFWriter(path, "llama"), np.random.default_rng(1)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 16)
    for layer in range(0, 32, 3):
        for name, outputs in ("attn_q", 960), ("attn_v", 320), ("ffn_up", 2560):
            for part, shape in ("a", (16, 960)), ("b", (outputs, 16)):
                values = 0.08 * random.standard_normal(shape)
                writer.add_tensor(f"blk.{layer}.{name}.weight.lora_{part}", values.astype(np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def distance(first, second):
    return np.mean([abs(first[token] - second[token]) for token in first.keys() & second.keys()])


def test_a_lora_adapter_has_its_effect(serve, tmp_path):
    adapter = "--lora", write_adapter(tmp_path / "adapter.gguf")
    with serve(SMOL, *adapter, env=STOCK) as post:
        expected = likeliest(post, prompt=FRANCE)
    with serve(SMOL, *adapter) as post:
        adapted, plain = (
            likeliest(post, prompt=FRANCE, lora=[{"id": 0, "scale": scale}]) for scale in (1, 0)
        )
    assert distance(adapted, expected) < 0.25 * distance(plain, expected)


def test_a_saved_state_goes_on_in_another_process_with_the_same_bits(serve, tmp_path):
    start = USERS[2]["prompt"] + "\n"
    with serve(SMOL, "--slot-save-path", tmp_path) as post:
        complete(post, prompt=start, n_predict=1, id_slot=0)
        post("slots/0?action=save", filename="state")
        expected = complete(
            post, prompt=start + FRANCE, n_predict=9, n_probs=3, id_slot=0, cache_prompt=False
        )
    with serve(SMOL, "--slot-save-path", tmp_path) as post:
        post("slots/2?action=restore", filename="state")
        answer = complete(post, prompt=start + FRANCE, n_predict=9, n_probs=3, id_slot=2)
    assert answer["timings"]["prompt_n"] < 10
    assert answer["completion_probabilities"] == expected["completion_probabilities"]


@pytest.mark.parametrize("cache", ["f16", "q8_0"])
def test_counting_goes_on_through_context_shifts(serve, cache):
    with serve(SMOL, "-c", 256, "-np", 1, "--context-shift", "-ctk", cache, "-ctv", cache) as post:
        answer = complete(post, prompt=", ".join(map(str, range(100, 130))) + ",", n_predict=400, n_keep=4)
    assert answer["truncated"]
    assert answer["content"].startswith(" " + ", ".join(map(str, range(130, 205))))


def test_a_q8_0_cache_gives_each_user_what_they_get_alone(serve):
    with serve(SMOL, "-ctk", "q8_0", "-ctv", "q8_0") as post:
        together = [answer["tokens"] for answer in all_at_once(post, USERS)]
        assert together == [complete(post, cache_prompt=False, **user)["tokens"] for user in USERS]
        assert "Paris" in complete(post, prompt=FRANCE, n_predict=3)["content"]


def test_embeddings_are_llama_cpps_and_the_same_in_any_batch(serve):
    texts, options = [user["prompt"] for user in USERS], ("--embeddings", "--pooling", "mean")

    def embed(post, inputs):
        return np.array([each["embedding"] for each in post("v1/embeddings", input=inputs)["data"]])

    with serve(SMOL, *options, env=STOCK) as post:
        expected = embed(post, texts)
    with serve(SMOL, *options) as post:
        together, alone = embed(post, texts), np.concatenate([embed(post, [text]) for text in texts])
    assert relative_error(together, expected) < 0.05
    assert relative_error(together, alone) < 1e-6  # The mean is a product over the whole batch.
