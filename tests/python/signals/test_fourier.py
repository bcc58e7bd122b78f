"""torch.fft for every kind of length, and the short-time transform."""

import math

import pytest
import torch

import tenon
from exported_files import Both, module_of, saved
from operands import LAYOUTS, check_all, sample, script
from oracle import compare, saving_compile_time, threads

NAMES = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]


def waves(*sizes, dtype=torch.float32):
    return torch.complex(sample(*sizes, dtype=dtype), sample(*sizes, dtype=dtype))


@pytest.fixture(autouse=True)
def interpreted():
    """The transforms themselves are plain C."""
    with saving_compile_time():
        yield


# Each radix, the largest, a prime beyond it, and lines so long that they become matrices.
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    "sizes",
    [(3, 1), (9, 2), (9, 12), (17, 400), (5, 77), (3, 254), (9, 131), (1, 1009), (1, 2310)],
    ids=str,
)
def test_any_length(sizes, dtype):
    expressions = ["torch.fft.fft(z)", "torch.fft.ifft(z)", "torch.fft.rfft(x)"]
    expressions += ["torch.fft.irfft(z, z.shape[1])", "torch.fft.rfft(x.T.contiguous(), dim=0)"]
    check_all(expressions, x=sample(*sizes, dtype=dtype), z=waves(*sizes, dtype=dtype))


def test_many_lines_beyond_the_cache():
    check_all(["torch.fft.fft(z)", "torch.fft.fft(z[:, :8209])"], z=waves(3, 20_000))


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "empty"])
def test_every_form_has_eagers_strides(layout):
    expressions = [f"torch.fft.{name}(x, 7, 1, 'ortho')" for name in NAMES]
    expressions += [f"torch.fft.{name}2(x, norm='forward')" for name in NAMES]
    expressions += [f"torch.fft.{name}n(x, (3, -1, 8), (3, 0, 1))" for name in NAMES]
    expressions += [
        "torch.fft.fftshift(x)",
        "torch.fft.ifftshift(x, 3)",
        "torch.fft.fftn(x.long())",
    ]
    check_all(expressions, x=LAYOUTS[layout](sample(2, 3, 4, 5)))


def test_one_line_does_not_spoil_its_neighbours():
    x = sample(8, 16)
    x[2, 3], x[5] = math.nan, x[5] * 1e30
    ours, theirs = tenon.jit(lambda x: torch.fft.rfft(x), strict=True)(x), torch.fft.rfft(x)
    assert ours[2].isnan().all()
    torch.testing.assert_close(ours[[0, 1, 3, 4, 6, 7]], theirs[[0, 1, 3, 4, 6, 7]])


def test_results_do_not_depend_on_the_threads():
    compiled, z = tenon.jit(lambda z: torch.fft.fft2(z), strict=True), waves(100, 120)
    with threads(1):
        alone = compiled(z)
    with threads(3):
        assert torch.equal(compiled(z), alone)


def test_windows_and_frequencies():
    names = ["hann", "hamming", "bartlett", "blackman", "kaiser"]
    expressions = [f"x + torch.{name}_window(9)" for name in names]
    expressions += [f"x + torch.{name}_window(9, False, dtype=torch.float64)" for name in names]
    expressions += ["x + torch.hamming_window(9, True, 0.6, 0.3)", "x + torch.hann_window(1)"]
    expressions += ["x + torch.kaiser_window(9, True, 5.0)", "x[:0] + torch.hann_window(0)"]
    expressions += ["x + torch.fft.fftfreq(9, 0.5)", "x + torch.fft.rfftfreq(16)"]
    check_all(expressions, x=sample(9))


@pytest.mark.parametrize(
    "options",
    [
        "",
        "hop_length=5, window=w",
        "win_length=11, window=w[3:14], hop_length=3, normalized=True",
        "win_length=12, onesided=False",
        "window=w + 1, center=False",
    ],
)
def test_short_time_transforms(options):
    lengths = [70] if "win_length" in options else [70, 120]  # a short window covers no more
    forward = f"torch.stft(x, 16, return_complex=True, {options})"
    expressions = [forward, f"torch.istft({forward}, 16, {options})"]
    expressions += [f"torch.istft({forward}[0], 16, length={n}, {options})" for n in lengths]
    check_all(expressions, x=sample(2, 100), w=torch.hann_window(16))


def test_short_time_transforms_of_complex_signals():
    forward = "torch.stft(z, 16, window=w)"
    expressions = [forward, f"torch.istft({forward}, 16, window=w, return_complex=True)"]
    expressions += [
        "torch.stft(z.real, 16, 4, 9, center=False, align_to_window=True, return_complex=False)"
    ]
    check_all(expressions, z=waves(100), w=torch.hann_window(16))


def log_mel(self, audio):
    spectra = torch.stft(audio, 400, 160, window=torch.hann_window(400), return_complex=True)
    levels = (self.filters @ spectra[..., :-1].abs() ** 2).clamp(min=1e-10).log10()
    return (torch.maximum(levels, levels.max() - 8) + 4) / 4


@pytest.mark.parametrize("decomposed", [False, True])
def test_a_log_mel_front_end_from_a_file_for_any_length(decomposed):
    module = module_of(log_mel, filters=torch.rand(8, 201))
    sizes = [{0: torch.export.Dim.AUTO}]
    both = Both(saved(module, sample(1600), decomposed=decomposed, dynamic_shapes=sizes))
    for length in 1600, 2345:
        both(sample(length))


def test_what_surrounds_a_transform_fuses_and_a_warm_call_plans_nothing():
    def power(x, w):
        return torch.fft.rfft(x * w).abs().square().log1p()

    operands = sample(9, 32), sample(32)
    compiled = tenon.jit(power, strict=True)
    compare(compiled, power, operands)
    counts = compare(compiled, power, operands)
    assert (counts["traces"], counts["host_ops"], counts["kernel_launches"]) == (0, 0, 3)


def test_gradients():
    def loss(x):
        return torch.fft.irfft(torch.fft.rfft(x) ** 2).sum()

    x = sample(3, 8).requires_grad_()
    ours = torch.autograd.grad(tenon.jit(loss)(x), x)
    torch.testing.assert_close(ours, torch.autograd.grad(loss(x), x))


@pytest.mark.parametrize(
    "expression",
    [
        "torch.fft.fft(x, 0)",
        "torch.fft.fft(x[:, :0])",
        "torch.fft.fft(x, dim=2)",
        "torch.fft.fft(x, norm='none')",
        "torch.fft.fft(x.half())",
        "torch.fft.rfft(x * 1j)",
        "torch.fft.irfft(x[:, :1])",
        "torch.fft.fftn(x, dim=[0, 0])",
        "torch.fft.fftn(x, [2, 2, 2])",
        "torch.stft(x, 64, center=False, return_complex=True)",
        "torch.stft(x, 8, 0, return_complex=True)",
        "torch.stft(x, 8, window=x[0], return_complex=True)",
        "torch.stft(x, 8)",
        "torch.istft(x, 8)",
        "torch.istft(x * 1j, 8)",
        "torch.istft(x * 1j, 4, 4, window=torch.hann_window(4))",
        "torch.hann_window(-1)",
    ],
)
@pytest.mark.filterwarnings("ignore:A window was not provided")
def test_errors_are_eagers(expression):
    x = sample(3, 20)
    with pytest.raises((RuntimeError, IndexError, TypeError)) as eager:
        eval(expression)
    with pytest.raises(eager.type) as ours:
        script([f"return {expression}"], x=x)(x)
    assert "no overload" not in str(ours.value)


def test_no_lines_give_no_spectra():
    compiled = script(["return torch.fft.rfft(x)"], x=sample(0, 8))
    assert compiled(sample(0, 8)).shape == (0, 5)
