"""freeze=True: what becomes a constant, what stays live, and which changes are noticed."""

import copy
import gc
import types
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import tenon
from oracle import counting
from tenon._bridge import freeze

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*")


@pytest.fixture(autouse=True)
def without_gradients():
    torch.compiler.reset()
    with torch.no_grad():
        yield


@pytest.fixture
def made(monkeypatch):
    """For each frozen program: the names of its live inputs, and whether it shares constants."""
    programs, make = [], freeze.make_program

    def record(text, name, options, host, frozen, sharer):
        program = make(text, name, options, host, frozen, sharer)
        if options.freeze:  # a backward graph freezes nothing
            programs.append(types.SimpleNamespace(live=program.input_names(), shares=bool(sharer)))
        return program

    monkeypatch.setattr(freeze, "make_program", record)
    return programs


def jitted(module, freeze=True):
    return tenon.jit(module, freeze=freeze)


def scripted(module, freeze=True):
    return tenon.jit(torch.jit.script(module), freeze=freeze)


def traced(module, freeze=True):
    return tenon.jit(torch.jit.trace(module, torch.ones(2, 4), check_trace=False), freeze=freeze)


def compiled(module, freeze=True):
    return torch.compile(module, backend="tenon", fullgraph=True, options={"freeze": freeze})


every_way = pytest.mark.parametrize("way", [jitted, scripted, traced, compiled])


def network():
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3))
    model[1].running_mean.normal_()
    return model.eval()


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.randn(4))
        self.register_buffer("totals", torch.zeros(2, 4))

    def forward(self, x):
        self.totals[1].add_(x.sum(0))
        return x * self.scale.exp() + self.totals * 2


@every_way
def test_weights_become_constants(way, made):
    model = network()
    frozen = way(model)
    for x in torch.randn(2, 2, 4):
        assert_close(frozen(x), model(x))
    (program,) = made
    tensors = [name for name in program.live if not name.endswith(("training", "tracked"))]
    assert len(tensors) == 1, tensors


@every_way
def test_without_freeze_any_change_shows_in_the_next_call(way):
    model, x = network(), torch.randn(2, 4)
    live = way(model, freeze=False)
    live(x)
    for tensor in (model[0].weight, model[3].bias, model[1].running_var):
        tensor.data.mul_(2)
        with counting() as counts:
            assert_close(live(x), model(x))
        assert counts["traces"] == 0


@every_way
def test_changing_the_whole_model_freezes_it_again(way):
    model, x = network(), torch.randn(2, 4)
    frozen = way(model)
    frozen(x)
    model.load_state_dict(network().state_dict())
    assert_close(frozen(x), model(x))
    model.share_memory()
    assert_close(frozen(x), model(x))
    with counting() as counts:
        frozen(x)
    assert counts["traces"] == 0


def free_and_refill(tensor):
    values, storage = tensor.clone(), tensor.untyped_storage()
    size = storage.nbytes()
    storage.resize_(0)
    storage.resize_(size)
    tensor.copy_(values * 2)


@every_way
def test_changing_or_moving_one_small_weight_freezes_again(way):
    model, x = network(), torch.randn(2, 4)
    frozen = way(model)
    frozen(x)
    for change in (
        lambda: model[1].running_var.mul_(3),
        lambda: model[3].bias.share_memory_().data.add_(1),
        lambda: free_and_refill(model[0].bias),
        lambda: setattr(model[1].weight, "data", torch.randn(8)),
    ):
        change()
        assert_close(frozen(x), model(x))


@pytest.mark.parametrize("way", [jitted, compiled])
def test_tied_weights_can_be_changed_and_untied(way):
    model, x = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)), torch.randn(2, 4)
    model[2].weight = model[0].weight
    frozen = way(model)
    frozen(x)
    model[0].weight.mul_(2)
    assert_close(frozen(x), model(x))
    model[2].weight = nn.Parameter(torch.randn(4, 4))
    assert_close(frozen(x), model(x))


@pytest.mark.parametrize("way", [jitted, scripted, compiled])
def test_what_the_graph_writes_stays_live(way):
    model = Counter()
    eager, frozen = copy.deepcopy(model), way(model)
    frozen(torch.zeros(2, 4))
    with counting() as counts:
        for x in torch.randn(3, 2, 4):
            assert_close(frozen(x), eager(x))
    assert counts["traces"] == 0


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("way", [jitted, scripted, compiled])
def test_statistics_that_training_writes_are_seen_by_evaluation(way, context):
    with context():
        model, x = network(), torch.randn(2, 4)
        eager, frozen = copy.deepcopy(model), way(model)
        for mode in (False, True, False, True, False):
            assert_close(frozen.train(mode)(x), eager.train(mode)(x), atol=1e-4, rtol=1e-4)


def test_a_place_that_one_capture_rebinds_is_live_in_the_others():
    class Memory(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale, self.last = torch.randn(3, 4), torch.zeros(4)

        def forward(self, x, remembers):
            if remembers:
                self.last = x * 2
            return self.last.exp() * self.scale + x

    model = Memory()
    eager, frozen = copy.deepcopy(model), jitted(model)
    for remembers in (False, True, False, True, False):
        x = torch.randn(4)
        assert_close(frozen(x, remembers), eager(x, remembers))


def test_the_jitted_module_notices_its_own_partial_changes():
    model, x = network(), torch.randn(2, 4)
    frozen = jitted(model)
    frozen(x)
    frozen.load_state_dict({"1.running_var": torch.full((8,), 3.0)}, strict=False)
    assert_close(frozen(x), model(x))
    assert_close(frozen.double()(x.double()), model(x.double()))


def test_signatures_share_constants_and_callables_do_not(made):
    model, x = network(), torch.randn(2, 4)
    first = jitted(model)
    first(x)
    with torch.autocast("cpu"):
        first(x)
    assert [program.shares for program in made] == [False, True]
    model[0].weight.data.mul_(2)
    assert_close(jitted(model)(x), model(x))
    assert not made[-1].shares


def test_a_new_signature_does_not_share_with_changed_weights():
    model, x = network(), torch.randn(3, 4)
    frozen = jitted(model)
    frozen(x[:2])
    model[1].running_var.mul_(4)
    assert_close(frozen(x), model(x))
    assert_close(frozen(x[:2]), model(x[:2]))


@pytest.mark.parametrize("way", [jitted, compiled])
def test_a_closure_is_frozen(way, made):
    table, x = torch.randn(4), torch.randn(2, 4)
    frozen = way(lambda x: x * table.exp() + torch.tensor([1.0, 2, 3, 4]))
    assert_close(frozen(x), x * table.exp() + torch.arange(1, 5))
    assert [len(program.live) for program in made] == [1]


def test_captures_with_equal_literals_share_a_program(made):
    frozen, x = jitted(lambda x, n: x * torch.tensor([0.5, n // 4]) + n), torch.randn(2)
    for n in (2, 3, 4):
        assert_close(frozen(x, n), x * torch.tensor([0.5, n // 4]) + n)
    assert len(made) == 2


def test_tensors_that_an_argument_holds_stay_live():
    def function(batch):
        return batch.first.exp() + batch.rest[0].exp() + table

    table = torch.randn(3, 4)
    frozen = jitted(function)
    batch = types.SimpleNamespace(first=torch.randn(4), rest=[torch.randn(4)])
    frozen(batch)
    batch.first.add_(1)
    batch.rest[0].add_(1)
    assert_close(frozen(batch), function(batch))


def test_results_and_host_operators_get_the_weight_itself():
    seen = []

    @torch.library.custom_op("freeze_test::look", mutates_args=())
    def look(x: torch.Tensor) -> torch.Tensor:
        seen.append(x)
        return x + 1

    weight = nn.Parameter(torch.randn(3, 4))
    whole, row, looked = jitted(lambda x: (weight, weight[1], look(weight) * x))(torch.ones(4))
    assert whole is weight
    assert seen[-1] is weight
    assert row.data_ptr() == weight[1].data_ptr()
    assert_close(looked, weight + 1)


def test_frozen_memory_outlives_an_assignment_to_data():
    large, small = torch.randn(3, 4), torch.randn(4)
    frozen = jitted(lambda x: x * small + large)
    frozen(torch.ones(4))
    storage = weakref.ref(small.untyped_storage())
    small.data = torch.zeros(4)
    assert storage() is not None


def test_frozen_jit_drops_no_gradient():
    frozen, frozen_script, x = jitted(network()), scripted(network()), torch.randn(2, 4)
    frozen(x), frozen_script(x)
    with torch.enable_grad():
        assert frozen(x).requires_grad
        with pytest.raises(RuntimeError, match="requires grad"):
            frozen_script(x)


def test_weights_made_in_inference_mode_can_be_frozen():
    with torch.inference_mode():
        model, x = network(), torch.randn(2, 4)
        for frozen in (jitted(model), compiled(model)):
            assert_close(frozen(x), model(x))
            assert_close(frozen(x), model(x))


def test_instances_that_dynamo_gives_one_graph_have_their_own_weights(made):
    models, x = [network(), network()], torch.randn(2, 4)
    for model in models * 2:
        assert_close(compiled(model)(x), model(x))
    assert [program.shares for program in made] == [False, False]
    models[0][3].bias = nn.Parameter(torch.randn(3))
    models[1][1].running_var.mul_(3)
    for model in models:
        assert_close(compiled(model)(x), model(x))


def test_graphs_for_new_shapes_share_constants_until_a_reset(made):
    model = network()
    for x in (torch.randn(2, 4), torch.randn(5, 4)):
        assert_close(compiled(model)(x), model(x))
    model[0].weight.data.mul_(2)
    torch.compiler.reset()
    assert_close(compiled(model)(x), model(x))
    assert [program.shares for program in made] == [False, True, False]


def test_dynamos_cache_does_not_keep_frozen_weights_alive():
    run = compiled(lambda model, x: model(x))
    model = network()
    run(model, torch.randn(2, 4))
    storage = weakref.ref(model[0].weight.untyped_storage())
    del model
    gc.collect()
    assert storage() is None


@pytest.mark.parametrize("way", [jitted, compiled])
def test_a_buffer_that_keeps_changing_becomes_live(way, made):
    model, x = network(), torch.randn(2, 4)
    frozen = way(model)
    for _ in range(20):
        model[1].running_mean.add_(0.1)
        assert_close(frozen(x), model(x))
    assert [len(program.live) for program in made] == [1] * 16 + [2]


def test_training_freezes_only_what_needs_no_gradient(made):
    model, x = network(), torch.randn(2, 4)
    model[:3].requires_grad_(False)
    eager = copy.deepcopy(model)
    for module, run in ((model, compiled(model)), (eager, eager)):
        optimiser = torch.optim.SGD(module[3].parameters(), lr=0.1)
        for _ in range(3):
            with torch.enable_grad():
                run(x).square().sum().backward()
            optimiser.step()
    assert_close(model.state_dict(), eager.state_dict())
    assert [len(program.live) for program in made] == [3]


def test_a_buffer_written_through_an_unmarked_view_stays_live():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(4))

        def forward(self, x):
            self.total.unsafe_split_with_sizes([1, 3])[1].add_(x)
            return self.total * 2

    frozen = scripted(Counter())
    frozen(torch.ones(3))
    assert frozen(torch.ones(3)).tolist() == [0, 4, 4, 4]


@every_way
def test_a_loop_that_trains_in_eager_and_validates_frozen(way):
    model, x = network(), torch.randn(2, 4)
    optimiser, frozen = torch.optim.Adam(model.parameters(), 0.01, fused=True), way(model)
    for _ in range(20):
        with torch.enable_grad():
            model.train()(torch.randn(8, 4)).square().sum().backward()
        optimiser.step()
        assert_close(frozen.eval()(x), model.eval()(x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("way", [jitted, compiled])
@pytest.mark.parametrize("kind", ["SGD", "Adam", "AdamW", "Adagrad"])
def test_a_fused_step_that_changes_one_row(way, kind):
    model, x = nn.Linear(64, 64, bias=False), torch.randn(8, 64)
    frozen = way(model)
    frozen(x)
    model.weight.grad = torch.zeros(64, 64).index_fill(0, torch.tensor([5]), 1)
    optimiser = getattr(torch.optim, kind)(model.parameters(), lr=0.1, weight_decay=0, fused=True)
    optimiser.register_step_post_hook(lambda *_: optimiser.zero_grad())
    optimiser.step()
    assert_close(frozen(x), model(x), atol=1e-4, rtol=1e-4)


@every_way
@pytest.mark.parametrize(
    "change",
    [
        lambda m: F.batch_norm(torch.randn(5, 8), *[*m[1].buffers()][:2], training=True),
        lambda m: F.instance_norm(torch.randn(2, 8, 5), m[1].running_mean, m[1].running_var),
        lambda m: m[1].running_var.numpy().__setitem__(5, 9),
        lambda m: m[0].weight.data.mul_(2),
        lambda m: m.load_state_dict(network().state_dict(), assign=True),
    ],
)  # fmt: skip
def test_changes_that_no_version_counts(way, change):
    model, x = network(), torch.randn(2, 4)
    frozen = way(model)
    frozen(x)
    model = getattr(frozen, "original", model)
    change(model if way in (jitted, compiled) else ByIndex(model))
    assert_close(frozen(x), model(x))


class ByIndex:
    """A scripted Sequential knows its layers only by name."""

    def __init__(self, module):
        self.load_state_dict = module.load_state_dict
        self._layers = list(module.children())

    def __getitem__(self, index):
        return self._layers[index]
