"""Writes random programs of views, pointwise work, cats, reductions, gathers and writes.

Values are small whole numbers, on which every step is exact, so any difference from eager is a
fault and not a rounding.
"""

import math
import random

import torch

SIZES = [1, 1, 2, 3, 4, 5, 6, 8, 8, 12, 16, 17, 33, 64, 70]
DTYPES = ["float32"] * 5 + ["float64", "int64", "int32", "int16", "bfloat16", "float16"]
LARGEST = 300_000


class Program:
    """Runs each line eagerly as it is written, so that the next can look at real shapes."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.dtype = self.random.choice(DTYPES)
        shape = [self.random.choice(SIZES) for _ in range(self.random.randint(1, 4))]
        while math.prod(shape) > LARGEST:
            shape.pop()
        self.args = [self.make_input(shape) for _ in range(self.random.randint(1, 3))]
        if self.random.random() < 0.15:
            self.args.append(self.args[0][..., self.args[0].shape[-1] // 2 :])
        self.values = {f"x{i}": x.clone() for i, x in enumerate(self.args)}
        self.parameters = ", ".join(self.values)
        self.lines = []
        for _ in range(self.random.randint(2, 14)):
            self.random.choice(self.STEPS)(self, self.pick())

    def make_input(self, shape):
        shape = [n if self.random.random() < 0.85 else 1 for n in shape]
        order = list(range(len(shape)))
        if self.random.random() < 0.3:
            self.random.shuffle(order)
        steps = [1 if self.random.random() < 0.85 else self.random.randint(2, 5) for _ in shape]
        stored = [shape[d] * steps[d] for d in order]
        x = torch.randint(-4, 5, stored, generator=self.generator).to(getattr(torch, self.dtype))
        x = x.permute([order.index(d) for d in range(len(shape))])
        return x[tuple(slice(None, None, step) for step in steps)]

    def function(self):
        names = list(self.values)
        results = {
            names[-1],
            *self.random.sample(names, self.random.randint(0, min(3, len(names)))),
        }
        body = [*self.lines, f"return {', '.join(sorted(results))},"]
        self.source = f"def program({self.parameters}):\n    " + "\n    ".join(body)
        scope = {"torch": torch}
        exec(self.source, scope)
        return scope["program"]

    def pick(self, accept=lambda x: True):
        names = [name for name, x in self.values.items() if accept(x)]
        return self.random.choice(names[-3:] if self.random.random() < 0.6 else names)

    def partner(self, name):
        """An expression that broadcasts to the shape of `name`."""
        shape = self.values[name].shape

        def fits(x):
            pairs = zip(reversed(x.shape), reversed(shape), strict=False)
            return x.dim() <= len(shape) and all(n in (1, m) for n, m in pairs)

        def is_reshapable(x):
            return x.numel() == math.prod(shape)

        if self.random.random() < 0.3:
            return f"{self.pick(is_reshapable)}.reshape({list(shape)})"
        return self.pick(fits)

    def define(self, expression):
        value = eval(expression, {"torch": torch, **self.values})
        if value.numel() <= LARGEST and value.dim() <= 6:
            name = f"v{len(self.values)}"
            self.values[name] = value
            self.lines.append(f"{name} = {expression}")

    def dim(self, name):
        x = self.values[name]
        dim = self.random.randrange(x.dim())
        return dim, x.shape[dim]

    def pointwise(self, x):
        y = self.partner(x)
        forms = [f"{x} + {y}", f"{y} - {x}", f"{x} * {y}", f"torch.maximum({x}, {y})", f"-{x}"]
        forms += [f"torch.where({x} > {y}, {x}, 2 - {y})", f"{x} + ({y}.float().exp() > 2)"]
        self.define(f"({self.random.choice(forms)}).clamp(-9, 9)")

    def rearrange(self, x):
        value = self.values[x]
        order = self.random.sample(range(value.dim()), value.dim())
        factors = [n for n in range(1, 71) if value.numel() % n == 0]
        place = self.random.randint(0, value.dim())
        wide = [*value.shape[:place], self.random.choice(SIZES[:8]), *value.shape[place:]]
        forms = [f"permute({order})", f"reshape(-1, {self.random.choice(factors)})", "flatten()"]
        forms += ["contiguous()", "clone()", f"unsqueeze({place}).expand({wide})"]
        self.define(f"{x}.{self.random.choice([*forms, f'flip({order[:1]})'])}")

    def part(self, x):
        if not self.values[x].dim():
            return x
        dim, size = self.dim(x)
        start = self.random.randrange(size)
        end = self.random.randint(start + 1, size)
        chunks = self.random.randint(1, 4)
        piece = self.random.randrange(len(self.values[x].chunk(chunks, dim)))
        sliced = f"{x}[{':, ' * dim}{start}:{end}:{self.random.choice([1, 1, 2, 3])}]"
        return self.random.choice(
            [sliced, f"{x}.select({dim}, {start})", f"{x}.chunk({chunks}, {dim})[{piece}]"]
        )

    def slice(self, x):
        self.define(self.part(x))

    def cat(self, x):
        if self.values[x].dim():
            dim, size = self.dim(x)
            pieces = []
            for _ in range(self.random.choice([2, 2, 3, 5, 20])):
                length = self.random.choice([size, size, self.random.randint(1, size)])
                whole = self.random.choice([x, f"({x} - {self.partner(x)})"])
                pieces.append(f"{whole}.narrow({dim}, {size - length}, {length})")
            self.define(f"torch.cat([{', '.join(pieces)}], {dim}).clamp(-9, 9)")
            self.define(f"torch.stack([{x}, -{x}], {self.random.choice([0, dim, -1])})")

    def reduce(self, x):
        rank = self.values[x].dim()
        dims = sorted(self.random.sample(range(rank), self.random.randint(min(rank, 1), rank)))
        keep = self.random.random() < 0.6
        wide = f"{x}.float()" if self.values[x].is_floating_point() else x
        forms = [f"{wide}.sum({dims}, {keep}) % 7", f"{x}.amax({dims}, {keep})"]
        forms += [f"{x}.argmin({dims[0] if dims else None}, {keep}) % 5"]
        forms += [f"({x} - {x}.amin({dims}, True)).clamp(-9, 9)"]
        self.define(f"({self.random.choice(forms)}).to(torch.{self.dtype})")

    def gather(self, x):
        if self.values[x].dim():
            dim, size = self.dim(x)
            index = f"({self.pick()}.flatten()[:{self.random.choice(SIZES)}].long() % {size})"
            forms = [f"index_select({dim}, {index})", f"gather({dim}, ({x}.long() * 3) % {size})"]
            self.define(f"{x}.{self.random.choice(forms)}")

    def write(self, x):
        self.define(self.random.choice([x, self.part(x)]))
        target = list(self.values)[-1]
        if 0 not in self.values[target].stride():
            source = f"({self.partner(target)} * -1)"
            forms = [f"copy_({source})", f"add_({source}).clamp_(-9, 9)", "fill_(3)", "neg_()"]
            self.lines.append(f"{target}.{self.random.choice(forms)}")

    STEPS = (*[pointwise] * 4, *[rearrange] * 3, slice, slice, cat, reduce, reduce, gather, write)
