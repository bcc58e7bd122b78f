"""The exceptions that the Python side raises itself."""


class CaptureError(RuntimeError):
    """`tenon.jit` met code that a recording would not repeat faithfully."""

    __module__ = "tenon"


def cannot_capture(what: str) -> CaptureError:
    return CaptureError(
        f'tenon.jit cannot capture code that {what}. Use torch.compile(backend="tenon"), '
        "which runs such parts in Python"
    )


def needs_gradient(what: str) -> CaptureError:
    return CaptureError(
        f"{what} requires grad, and this call would not record gradients. Make it under "
        'torch.no_grad(), or train through torch.compile(backend="tenon")'
    )
