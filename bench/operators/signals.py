"""The operators on complex numbers, signals and experts."""

import torch

SAMPLE_RATE = 16_000


def _real(*sizes):
    return lambda: torch.randn(sizes)


def _complex(*sizes):
    return lambda: torch.randn(sizes, dtype=torch.complex64)


def _ends(rows, experts):
    return lambda: torch.randint(experts, (rows,)).bincount(minlength=experts).cumsum(0).int()


OPERANDS = {
    **dict.fromkeys(["waves", "more_waves"], _complex(512, 1024)),
    "one_wave": _complex(1024),
    "long_wave": _complex(65_536),
    "prime_waves": _complex(512, 1009),
    "wide_waves": lambda: torch.randn(256, 1024, dtype=torch.complex128),
    "samples": _real(512, 1024),
    "states": _real(4, 128, 768),
    "audio": _real(30 * SAMPLE_RATE),
    "window": lambda: torch.hann_window(400),
    "spectra": lambda: torch.randn(3001, 201, dtype=torch.complex64).T,
    "filters": lambda: torch.rand(80, 201),
    "classes": lambda: torch.randint(100, (500_000,)),
    "experts": lambda: torch.randn(32, 768, 1024) / 1024**0.5,  # as a layer scales its weights
    **{f"tokens{rows}": _real(rows, 1024) for rows in (8, 64, 1024)},
    **{f"ends{rows}": _ends(rows, 32) for rows in (8, 64, 1024)},
}

_STFT = "torch.stft(audio, 400, 160, window=window, return_complex=True)"
_LEVELS = f"(filters @ {_STFT}[:, :-1].abs() ** 2).clamp(min=1e-10).log10()"

FAMILIES = {
    "complex": [
        *[f"waves {sign} more_waves" for sign in "+*/"],
        *[f"waves.{name}()" for name in ("abs", "angle", "exp", "log", "sqrt", "tanh")],
        "waves.conj() * more_waves",
        "torch.polar(samples, samples)",
        "waves.sum(1)",
        "waves @ more_waves.T",
        "torch.cat([waves, more_waves])",
        "waves.T.contiguous()",
    ],
    "Fourier": [
        *[f"torch.fft.fft({x})" for x in ("waves", "one_wave", "long_wave", "prime_waves")],
        "torch.fft.fft(wide_waves)",
        "torch.fft.rfft(samples)",
        "torch.fft.irfft(waves[:, :513])",
        "torch.fft.fft2(waves)",
        "torch.fft.fft2(states).real",
        _STFT,
        "torch.istft(spectra, 400, 160, window=window)",
    ],
    # Whisper's front end, for 30 s of sound.
    "log-mel": [f"((levels := {_LEVELS}).maximum(levels.max() - 8) + 4) / 4"],
    "experts": [
        *[f"torch._grouped_mm(tokens{n}, experts.mT, ends{n})" for n in (8, 64, 1024)],
        "samples.histc()",
        "classes.bincount()",
    ],
}
