"""Models of one node, whose operands are given in order. None leaves an input out."""

from onnx_models import check, load, model_of, node, results_of


def parts(kind, operands, outputs, attributes):
    domain, _, kind = kind.rpartition("::")
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
    results = [f"y{i}" for i in range(outputs)]
    inputs = {name: x for name, x in zip(names, operands, strict=True) if name}
    return [node(kind, names, results, domain=domain, **attributes)], inputs, results


def compare(kind, *operands, outputs=1, opset=21, tolerance=1e-5, **attributes):
    """Asserts that the node agrees with ONNX Runtime."""
    return check(*parts(kind, operands, outputs, attributes), opset=opset, tolerance=tolerance)


def run(kind, *operands, outputs=1, opset=21, **attributes):
    nodes, inputs, results = parts(kind, operands, outputs, attributes)
    return results_of(load(model_of(nodes, inputs, results, opset=opset)), inputs)
