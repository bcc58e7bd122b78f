"""Two ranks of DistributedDataParallel on loopback, which share one disk cache."""

import pytest

from serving import finish, start

RANK = """
import copy, torch
from torch import distributed, nn

rank = int(sys.argv[1])
torch.set_num_threads(1)
distributed.init_process_group("gloo", "file://" + sys.argv[2], rank=rank, world_size=2)
torch.manual_seed(0)

# Dynamo starts at no frame of torch.nn's own.
class Layer(nn.TransformerEncoderLayer):
    def forward(self, x):
        return super().forward(x)

layer = Layer(16, 2, 32, dropout=0.0, batch_first=True, norm_first=True)
torch.manual_seed(1 + rank)
x, target = torch.randn(2, 4, 6, 16)
curves = []
for wrap in (lambda model: torch.compile(model, backend="tenon", options={"strict": True}), None):
    model = nn.parallel.DistributedDataParallel(copy.deepcopy(layer))
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    call = wrap(model) if wrap else model
    curves.append([])
    for _ in range(20):
        optimiser.zero_grad()
        loss = nn.functional.mse_loss(call(x), target)
        loss.backward()
        optimiser.step()
        curves[-1].append(loss.item())
distributed.destroy_process_group()
report(ours=curves[0], eager=curves[1])
"""


@pytest.mark.long
def test_two_ranks_follow_eagers_loss(tmp_path):
    cache = {"TENON_CACHE_MIB": None, "TENON_CACHE_DIR": tmp_path / "cache"}
    ranks = [start(RANK, n, tmp_path / "store", GLOO_SOCKET_IFNAME="lo", **cache) for n in (0, 1)]
    for found in map(finish, ranks):
        assert found["ours"] == pytest.approx(found["eager"], rel=1e-5)
        assert found["ours"][-1] < found["ours"][0]
        assert found["kernel_launches"] > 0 and not found["host_ops"]
    assert any((tmp_path / "cache").iterdir())
