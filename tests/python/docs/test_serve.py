"""examples/serve.c, which batches the requests of many threads."""

import itertools
import subprocess

import numpy as np
import pytest
import torch
from torch import nn

from commands import CC, COMMAND, ROOT

WORDS, MOST_TOKENS = 50, 21


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.mix = nn.Embedding(WORDS, 16), nn.Linear(16, 16)

    def forward(self, input_ids, attention_mask):
        x = self.table(input_ids)
        mask = attention_mask[:, None, :] > 0
        states = nn.functional.scaled_dot_product_attention(self.mix(x), x, x, mask)
        return {"last_hidden_state": states, "first": states[:, 0]}


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    program, folder = tmp_path_factory.mktemp("serve") / "serve", COMMAND.parent
    flags = [f"-I{ROOT}/include", f"-L{folder}", f"-Wl,-rpath,{folder}", "-ltenon", "-lm"]
    source = ROOT / "examples" / "serve.c"
    subprocess.run([CC, "-Wall", "-Werror", source, *flags, "-o", program], check=True)

    def answers(model, sentences):
        ends = itertools.cycle(["\n", "\r\n", "\r", "\r\n"])
        text = "".join(" ".join(map(str, ids)) + next(ends) for ids in sentences)
        done = subprocess.run([program, model], input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return answers


def assert_embeds(line, states):
    expected = nn.functional.normalize(torch.as_tensor(states)[0].mean(0), dim=0)
    np.testing.assert_allclose(np.array(line.split(), float), expected.detach(), atol=1e-5)


def test_each_request_gets_its_own_answer_whatever_its_batch(serve, tmp_path):
    torch.manual_seed(0)
    model, ids = Encoder().eval(), torch.ones(2, 5, dtype=torch.int64)
    sizes = {0: torch.export.Dim("batch", max=6), 1: torch.export.Dim("tokens", max=MOST_TOKENS)}
    program = torch.export.export(model, (ids, ids.clone()), dynamic_shapes=(sizes, sizes))
    torch.export.save(program, tmp_path / "model.pt2")
    sentences = [torch.randint(WORDS, (1 + i % MOST_TOKENS,)).tolist() for i in range(100)]
    bad = {30: [1, WORDS], 50: ["one"], 60: [], 70: [1] * (MOST_TOKENS + 1)}
    lines = serve(tmp_path / "model.pt2", [bad.get(i, x) for i, x in enumerate(sentences)])
    for i, (line, ids) in enumerate(zip(lines, sentences, strict=True)):
        if i in bad:
            assert line.startswith("error: ")
        else:
            ids = torch.tensor([ids])
            assert_embeds(line, model(ids, torch.ones_like(ids))["last_hidden_state"])


@pytest.mark.long
def test_published_minilm(serve):
    import onnxruntime

    import published

    path = published.FILES[0].path()
    session = onnxruntime.InferenceSession(path)
    random = np.random.default_rng(0)
    sentences = [[101, *random.integers(1000, 9000, size), 102] for size in range(1, 65)]
    for line, ids in zip(serve(path, sentences), sentences, strict=True):
        ids = np.array([ids])
        feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        assert_embeds(line, session.run(None, feed)[0])
