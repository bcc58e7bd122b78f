"""Branches, loops, lists and regions, on TorchScript's own graphs."""

import pytest
import torch

import tenon
from oracle import compare

randn = torch.randn


def scripted(fn, **options):
    """Compares the compiled script with the plain function, and gives what the call counted."""
    compiled = tenon.jit(torch.jit.script(fn), **{"strict": True, **options})
    return lambda *args: compare(compiled, fn, args)


def test_a_branch_on_a_scalar_is_a_guard_and_does_not_split_the_kernel(target):
    def fn(x, p: float):
        y = x * p
        z = y.exp()
        y = y + z if p > 1 else y - 1
        return y.tanh()

    call = scripted(fn)
    counts = [call(randn(9), p) for p in (2.0, 3.0, 0.5, -1.0, 7.0)]
    assert [c["traces"] for c in counts] == [1, 0, 1, 0, 0]
    assert [c["kernel_launches"] for c in counts] == [1] * 5


def test_an_unknown_operator_is_an_error_only_when_reached():
    def fn(x, invert: bool):
        y = x + 1
        if invert:
            y = torch.special.airy_ai(y)
        return y * 2

    call = scripted(fn)
    assert call(randn(3, 3), False)["kernel_launches"] == 1
    with pytest.raises(NotImplementedError, match="aten::special_airy_ai"):
        call(randn(3, 3), True)


def test_a_branch_on_a_tensor_ends_a_region(target):
    def fn(x):
        y = x * 2
        if y.sum() > 0:
            return y + 1
        return y * y.max().item()

    call = scripted(fn)
    assert call(torch.rand(9))["kernel_launches"] == 2
    call(-torch.rand(9))
    assert call(-torch.rand(9))["traces"] == 0


def test_the_item_of_an_input_is_a_run_time_scalar(target):
    def fn(x, scale):
        return x * float(scale) + 1

    call = scripted(fn)
    assert call(randn(9), torch.tensor(2.5))["traces"] == 1
    counts = call(randn(9), torch.tensor(-4.0))
    assert (counts["traces"], counts["kernel_launches"]) == (0, 1)


def test_arithmetic_on_scalars_makes_no_kernel():
    def fn(x, n: int, p: float):
        return (n // 3 - n % -4) * x.size(0), p / n + p**2, n > p, -n, max(n, 2), int(p), float(n)

    call = scripted(fn)
    for n, p in [(7, 1.5), (-7, -2.25), (2**40, 1e-3)]:
        assert call(randn(5), n, p)["kernel_launches"] == 0


def test_an_int_divided_by_zero_is_an_error():
    def fn(x, n: int):
        return x * (7 // n)

    compiled = tenon.jit(torch.jit.script(fn), strict=True)
    compiled(randn(3), 2)
    with pytest.raises(ZeroDivisionError, match=r"test_control_flow\.py"):
        compiled(randn(3), 0)


def test_a_short_loop_is_unrolled_into_one_kernel(target):
    def fn(steps, state):
        for t in range(steps.size(0)):
            for _ in range(2):
                state = (state + steps[t]).tanh()
        return state

    call = scripted(fn)
    assert call(randn(5, 9), randn(9))["kernel_launches"] == 1
    assert call(randn(0, 9), randn(9))["kernel_launches"] == 0


def test_a_long_loop_has_the_same_plans_for_any_length(target):
    def fn(steps, state, out, n: int):
        for t in range(n):
            state = state * 0.5 + steps[t] * t
            out[-1 - t] = state
        return state

    call = scripted(fn)
    args = randn(500, 9), randn(9), torch.zeros(500, 9)
    assert call(*args, 3)["traces"] <= 4
    counts = call(*args, 500)
    assert (counts["traces"], counts["kernel_launches"]) == (0, 500)
    with pytest.raises(IndexError, match="index 500 is out of range"):
        tenon.jit(torch.jit.script(fn))(*args, 501)


def test_a_while_loop_runs_until_a_tensor_says_so(target):
    def fn(x):
        steps = 0
        while x.abs().amax() > 1:
            x = x / 2
            steps += 1
        return x, steps

    call = scripted(fn)
    call(randn(9) * 100)
    assert call(randn(9) * 1e6)["traces"] == 0
    call(torch.zeros(9))


def test_carried_values_move_all_at_once(target):
    def fn(a, b, n: int):
        for i in range(1, n, 2):
            a, b = b, a + b * i
            if i % 3 == 0:
                continue
            if i > 8:
                break
            b = b - 1
        return a, b

    call = scripted(fn)
    for n in (0, 2, 7, 40):
        call(randn(4), randn(4), n)


def test_a_list_grows_in_a_long_loop_without_new_plans(target):
    def fn(x, n: int):
        rows = [x]
        same = rows
        for _ in range(n):
            x = x * 0.9 + 1
            rows.append(x)
        return torch.stack(same), len(rows)

    call = scripted(fn)
    call(randn(5), 3)
    call(randn(5), 60)
    assert call(randn(5), 90)["traces"] == 1, "only the result has a new shape"


def test_a_list_is_changed_across_regions(target):
    def fn(x, n: int):
        queue = [x, x + 1, x + 2]
        for i in range(n):
            first = queue.pop(0)
            queue.append(first * queue[-1].tanh())
            queue[1] = queue[1] + i
            queue.insert(1, queue.pop())
            queue.reverse()
        return queue

    scripted(fn)(randn(5), 7)


def test_a_cat_grows_in_a_loop(target):
    def fn(x, n: int):
        grown = x
        for _ in range(n):
            grown = torch.cat([grown, grown[-1:] * 0.5 + x])
        return grown

    scripted(fn)(randn(1, 6), 9)


def test_views_stay_views_across_regions(target):
    def fn(x, n: int):
        whole = x * 2
        row, column = whole[1], whole[:, 2]
        for _ in range(n):
            row.add_(column * 0.25)
            column.mul_(-1)
        return whole, row, x[n % 4]

    call = scripted(fn)
    for n in (0, 1, 5):
        call(randn(4, 4), n)


def test_the_host_runs_an_operator_in_the_middle_of_a_loop(target):
    def fn(x, weight):
        for _ in range(4):
            x = torch.special.airy_ai(x.tanh() * weight) + x
        return x

    counts = scripted(fn, strict=False)(randn(3, 3), randn(3, 3))
    assert counts["host_ops"] == 4


def test_inputs_that_begin_to_overlap_get_another_plan(target):
    def fn(target, other):
        before = other * 3
        target.mul_(2)
        return before + other

    call = scripted(fn)
    memory = randn(30)
    assert call(memory[:12], memory[12:24])["kernel_launches"] == 1
    call(memory[:12], memory[5:17])
    call(memory[:12], memory[:12])
    assert call(memory[:12], memory[18:])["kernel_launches"] == 1


def test_writes_before_an_error_have_happened():
    def fn(x, y):
        x.add_(1)
        assert x.size(0) == y.size(0), "the lengths differ"
        return x + y

    x = torch.zeros(3)
    with pytest.raises(RuntimeError, match="the lengths differ"):
        tenon.jit(torch.jit.script(fn), strict=True)(x, torch.zeros(4))
    assert x.tolist() == [1, 1, 1]


def test_a_sorted_list_of_sizes_is_guarded():
    def fn(x, n: int):
        sizes = [n, 2, 3]
        sizes.sort()
        return x.reshape(sizes)

    call = scripted(fn)
    call(randn(24), 4)
    call(randn(6), 1)


def test_a_loop_over_a_long_list_has_the_same_plans_for_any_length(target):
    def fn(rows: list[torch.Tensor], total):
        for row in rows:
            total = total * 0.5 + row * rows[-1]
        return total, rows[2]

    call = scripted(fn)
    assert call(list(randn(5, 3)), randn(3))["kernel_launches"] == 1
    call(list(randn(40, 3)), randn(3))
    assert call(list(randn(700, 3)), randn(3))["traces"] == 0
    call([randn(3), randn(1)] * 30, randn(3))


def test_two_names_for_one_list_see_the_same_items(target):
    def fn(x, n: int):
        first = [x]
        second = first if n > 0 else [x, x]
        for _ in range(n):
            first.append(x * 2)
            x = second[1] + second[-1]
        return x

    scripted(fn)(randn(3), 3)


def test_tensors_have_an_identity(target):
    def fn(x, y):
        z = x + 1
        return y.contiguous() is y, z is x, z.contiguous() is z, x is not x

    call = scripted(fn)
    call(randn(3), randn(2, 3))
    call(randn(3), randn(2, 3).t())


def test_sizes_can_be_sliced_and_formatted():
    def fn(x):
        if x.dim() > 3:
            raise ValueError(f"too many dimensions: {x.dim()}, in {x.shape[1:]}")
        return x.reshape(x.shape[::-1]).sum(0).reshape(x.shape[-9:2])

    scripted(fn)(randn(2, 3, 4))
    with pytest.raises(RuntimeError, match=r"ValueError: too many dimensions: 4, in \[2, 3, 4\]"):
        tenon.jit(torch.jit.script(fn), strict=True)(randn(1, 2, 3, 4))


def test_an_operator_that_gives_up_half_way_has_written_nothing():
    def fn(x, mean):
        shared = torch.ones(1).expand(2)
        return torch.batch_norm(x, None, None, mean, shared, True, 0.1, 1e-5, False)

    assert scripted(fn, strict=False)(randn(5, 2), torch.zeros(2))["host_ops"] == 1


@pytest.mark.parametrize(
    "change",
    [
        "%view = aten::select(%table, %zero, %zero)\n%p : float = aten::Float(%total)\n"
        "%same = aten::add_(%view, %zero)",
        "%same : int[] = aten::append(%sizes, %zero)",
    ],
)
def test_a_constant_is_never_changed(change):
    graph = tenon.parse(f"""
        graph(%x : Tensor):
          %zero : int = prim::Constant[value=0]()
          %sizes : int[] = prim::Constant[value=[1, 2]]()
          %table : Long(1) = prim::Constant[value={{2}}]()
          %total = aten::sum(%x)
          {change}
          return (%table, %sizes)
    """)
    with pytest.raises(RuntimeError, match="a constant of the graph cannot be"):
        graph(randn(3))


def test_a_string_is_not_cut_short_at_a_nul():
    graph = tenon.parse("graph(%a : str, %b : str):\n %c : bool = aten::eq(%a, %b)\n return (%c)")
    assert graph("a", "a") is True
    with pytest.raises(RuntimeError, match="NUL"):
        graph("a\0b", "a\0c")


def test_a_view_is_not_left_pointing_at_memory_that_a_resize_freed():
    # Only the host can resize what the host has made.
    def stale(x):
        y = torch.special.airy_ai(x)
        view = y[1:]
        y.resize_(100_000).fill_(3)
        return view + 1

    def fresh(x):
        y = torch.special.airy_ai(x)
        total = y[1:].sum()
        return y.resize_(100_000).fill_(3)[1:] + total

    with pytest.raises(RuntimeError, match="aten::resize_ moved a tensor"):
        tenon.jit(torch.jit.script(stale))(randn(9))
    scripted(fresh, strict=False)(randn(9))


def test_questions_about_lists_strings_and_modes():
    def ask(x: torch.Tensor, name: str, n: int):
        counts = all([n, 1]), any([0, n]), all([n > 1, True]), len(name)
        places = name in ["cuda", "é"], x.device.type == name, x.is_nested
        return counts, places, torch.is_grad_enabled(), torch.is_autocast_enabled()

    script = torch.jit.script(ask)
    compiled = tenon.jit(script, strict=True)
    for name, n in [("cpu", 0), ("é", 1), ("", 2)]:
        with torch.set_grad_enabled(n == 1):
            assert compiled(randn(2), name, n) == script(randn(2), name, n)
