"""The exceptions that the Python side raises itself."""

from tenon._core.origins import users_line


class CaptureError(RuntimeError):
    """`tenon.jit` met code that a recording would not repeat faithfully."""

    __module__ = "tenon"
    # Whether the call had already had its effects, so that it must not be made in another way.
    has_run = False


def cannot_capture(what: str, line: str | None = None) -> CaptureError:
    """`line` is the user's line at fault, if that is not the one which is running."""
    return CaptureError(
        f"{line or users_line()}: tenon.jit cannot capture code that {what}. "
        'Use torch.compile(backend="tenon"), which runs such parts in Python'
    )


def no_gradients(reason: Exception) -> RuntimeError:
    return RuntimeError(
        f"'{reason}' requires grad, and TorchScript, Graph text and model files record no "
        "gradients in Tenon. Call them under torch.no_grad(), or give tenon.jit the Python code"
    )
