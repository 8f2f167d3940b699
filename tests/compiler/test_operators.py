import numpy as np
import pytest
import torch
import torch.nn.functional as F

from gearstick.compiler.sessions import Session
from tests.compiler.steps import assert_native, back_ends, forbid_native_code, step


def written_through_views(x, y):
    z = x * 2
    z[:, 1:3] = y[:, :2]
    z[0] += y[1]
    z.t()[4].mul_(3)
    return z


def penalised(activation):
    def penalty(x, y):
        (slope,) = torch.autograd.grad(activation(x @ y.t()).square().sum(), x, create_graph=True)
        return (slope.norm(dim=1) - 1).square()

    return penalty


def attention(**options):
    def attend(x, y):
        # Of the two heads' keys, the first row of the mask hides all, and the second some.
        mask = {"attn_mask": torch.stack([y[0, :2] > 9, y[1, :2] > 0])} if not options else {}
        query, key, value = (each.view(2, 2, 2, 3) for each in (x, y, x * y))
        return F.scaled_dot_product_attention(query, key, value, **options, **mask)

    return attend


def choice(x):
    return x.argmax(1, keepdim=True)


ACTIVATIONS = [torch.tanh, torch.sigmoid, F.silu, F.relu, F.leaky_relu, F.elu, F.softplus, F.logsigmoid]
UNARY = [torch.exp, torch.expm1, torch.abs, torch.sign, torch.neg, torch.square, torch.round, torch.floor]
UNARY += [torch.ceil, torch.sin, torch.cos, torch.erf, F.selu, F.gelu, F.mish, F.glu]
HARD = [F.hardtanh, F.relu6, F.hardsigmoid, F.hardswish]
POSITIVE = [torch.log, torch.log1p, torch.sqrt, torch.rsqrt, torch.reciprocal]
BINARY = [torch.add, torch.sub, torch.mul, torch.div, torch.minimum, torch.maximum, torch.logaddexp]
BINARY += [torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge, F.mse_loss, F.huber_loss]
REDUCTIONS = [torch.sum, torch.mean, torch.var, torch.std, torch.amax, torch.amin, torch.argmax, torch.argmin]
REDUCTIONS += [torch.prod]
ALONG = [*REDUCTIONS, torch.logsumexp, torch.cumsum, torch.cumprod, torch.softmax, torch.log_softmax]

# Each takes two (4, 6) tensors.
CASES = {
    **{f.__name__: lambda x, y, f=f: f(x) for f in ACTIVATIONS + UNARY + REDUCTIONS},
    **{f.__name__: lambda x, y, f=f: f(x.abs() + 0.1) for f in POSITIVE},
    **{f.__name__: f for f in BINARY},
    **{f"{f.__name__} along {d}": lambda x, y, f=f, d=d: f(x, d) for f in ALONG for d in (0, -1)},
    **{f"{f.__name__} twice differentiated": penalised(f) for f in ACTIVATIONS},
    **{f"pow {n}": lambda x, y, n=n: (x.abs() + 0.1) ** n for n in (0, 1, 3, -2, 0.5, 1.7)},
    "pow of tensors": lambda x, y: (x.abs() + 0.1) ** y + 0.9**y,
    "tiny log1p": lambda x, y: torch.log1p(x * 1e-9) * 1e9,
    "tiny softplus": lambda x, y: F.softplus(x.detach() - 20).log(),
    "sharp softplus": lambda x, y: F.softplus(x, 3, 2),
    "atanh": lambda x, y: torch.atanh(x.tanh() * 0.9),
    "scalars": lambda x, y: (1 - x) * 2 + 3 / (y * y + 1) - torch.add(x, y[0], alpha=2) + -y,
    "clamp": lambda x, y: x.clamp(-0.5, 0.3) + x.clamp(min=0.1) + y.clamp(max=0) + y.clamp_min(0).clamp_max(1),
    "clamp by tensors": lambda x, y: x.clamp(-y.abs(), y.abs()),
    "where": lambda x, y: torch.where(x > 0, y, 0.0) + torch.where(~(y > 0), x, y[0]),
    "where hides infinities": lambda x, y: torch.where(x > 0, 1 / x.detach().relu(), y),
    "where of bools": lambda x, y: torch.where(x > 0, y > 0, y < -1),
    "masked_fill": lambda x, y: x.masked_fill(y > y.mean(1, keepdim=True), -torch.inf).softmax(1),
    "logic": lambda x, y: ((x > 0) & (y > 0) | ~(x < 1)) ^ torch.logical_and(x.round(), y > 0).logical_not(),
    "any and all": lambda x, y: (x > 1).any(1) | (y > -1).all(1) & (x > 0).any(),
    "counts": lambda x, y: (x > 0).sum(1) / (y > 0).sum().clamp(min=1),
    "casts": lambda x, y: (x * 3).long() * 0.5 + (y.abs() * 9).to(torch.uint8) / 255 + x.double().float(),
    "integers": lambda x, y: (x * 9).long() // 4 + (y * 9).long() % 4 + (x * 9).long().clamp(-2, 2),
    "not finite": lambda x, y: x.log().isnan() | (1 / y.relu()).isinf() | ~x.sqrt().isfinite(),
    "nan_to_num": lambda x, y: (x.log() + 1 / y.relu()).detach().nan_to_num(1.0, 2.0),
    "lerp": lambda x, y: x.lerp(y, 0.1) + x.lerp(y, 0.9) + x.lerp(y, y.sigmoid()),
    "addcmul": lambda x, y: x.addcmul(x, y, value=2).addcdiv(x, y.exp(), value=-3),
    "max and min": lambda x, y: x.max(1).values + y.min(1).values + x.max() + x.min(1).indices,
    "norms": lambda x, y: x.norm() + x.norm(1, dim=1) + y.norm(torch.inf, dim=1) + y.norm(3, dim=1),
    "population variance": lambda x, y: x.var(1, correction=0, keepdim=True),
    "logsumexp of nothing": lambda x, y: (x.detach() - torch.inf).logsumexp(1),
    "linear": lambda x, y: F.linear(x, y, y[:, 0]) + F.linear(x.view(2, 2, 6), y).view(4, 4),
    "products": lambda x, y: (x.t() @ y) @ y[0] + x[0] @ y[1],
    "addmm": lambda x, y: torch.addmm(x[:, :4], x, y.t(), beta=0.5, alpha=2),
    "bmm": lambda x, y: x.view(2, 2, 2, 3) @ y.view(2, 2, 2, 3).transpose(-1, -2),
    "einsum": lambda x, y: torch.einsum("bij,bkj->bki", x.view(4, 2, 3), y.view(4, 2, 3)),
    "layer_norm": lambda x, y: F.layer_norm(x, [6]) + F.layer_norm(x, [6], y[0], y[1]),
    "cross-entropy": lambda x, y: F.binary_cross_entropy_with_logits(x, y.detach().sigmoid()),
    "unreduced loss": lambda x, y: F.mse_loss(x, y, reduction="none") + F.mse_loss(x, y, reduction="sum"),
    "cat": lambda x, y: torch.cat([x, y[:, :0], y, y > 0], -1)[:, 3:14],
    "stack": lambda x, y: torch.stack([x, y], -1),
    "split": lambda x, y: x.split([1, 0, 5], 1)[2] * y.split(5, 1)[0] + x.chunk(2)[1].sum(),
    "unbind": lambda x, y: x.unbind(1)[2] * y[:, -1],
    "slices": lambda x, y: x[1:, ::2] * y[:-1, -3:],
    "views": lambda x, y: x.view(2, 3, 4).permute(2, 0, 1).reshape(4, 6)[:, None].expand(4, 2, 6) * y[:1],
    "diagonal": lambda x, y: x.detach().diagonal() + y.detach().unfold(1, 3, 2).sum((1, 2)),
    "flip and repeat": lambda x, y: x.flip(0, 1).repeat(2, 1, 2) + y[:1, :1].repeat(4, 12),
    "pad": lambda x, y: F.pad(x, (1, 2, 0, 1), value=3.0),
    "triangles": lambda x, y: x.tril() + y.triu(1),
    "index_select": lambda x, y: (
        x.index_select(1, torch.tensor([3, 0, 3])) + y.index_select(0, choice(x)[:, 0] % 4)[:, :3]
    ),
    "index": lambda x, y: x[:, [1, -1, 1]] * y[torch.arange(4), choice(x)[:, 0] - 6][:, None],
    "gather": lambda x, y: x.gather(1, torch.cat([choice(x), choice(y), choice(x)], 1)),
    "scatter": lambda x, y: torch.zeros_like(x).scatter_(1, choice(x), 1.0) + x.scatter(1, choice(y), y[:, :1]),
    "factories": lambda x, y: x * torch.arange(6) + torch.eye(4, 6) + y.new_ones(6) + torch.full_like(x, 2),
    "empty halves": lambda x, y: F.linear(x[:, :0], y[:, :0], y[:, 0]) + F.linear(x, y[:0]).exp().sum(1),
    "writes through views": written_through_views,
    "convolution": lambda x, y: F.max_pool2d(
        F.conv2d(x.view(1, 1, 4, 6), y[:3].view(2, 1, 3, 3), y[3, :2], padding=1), 3, 2
    ).detach(),
    **{
        f"convolution's gradients {form}": lambda x, y, form=form: F.conv2d(
            torch.stack([x, y, x * y, -y]).view(2, 2, 4, 6), y.view(3, 2, 2, 2), x[0, :3], **form
        )
        for form in ({}, {"stride": 3}, {"stride": (1, 2), "padding": 1}, {"dilation": 2, "stride": 2})
    },
    **{f.__name__: lambda x, y, f=f: f(4 * x) for f in HARD},
    "gelu by tanh": lambda x, y: F.gelu(x, approximate="tanh"),
    "prelu": lambda x, y: F.prelu(x, y[0]),
    "embedding": lambda x, y: F.embedding((y.detach().abs() * 9).long()[:, :3] % 4, x, padding_idx=1),
    "one_hot": lambda x, y: F.one_hot(choice(x)[:, 0], num_classes=6) * y,
    "global pool of an image": lambda x, y: F.adaptive_avg_pool2d(x.view(2, 2, 2, 3).permute(0, 3, 1, 2), 1),
    "batch norm": lambda x, y: F.batch_norm(x.view(2, 6, 2), y[0].detach(), y[1].detach().abs(), y[2], y[3]),
    "bare batch norm": lambda x, y: F.batch_norm(x, y[0].detach(), y[1].detach().abs()),
    "group norm": lambda x, y: F.group_norm(x.view(2, 6, 2), 2, y[0], y[1]) + F.group_norm(y.view(2, 6, 2), 1),
    "average pool": lambda x, y: F.avg_pool2d(x[None, None], 2) + F.avg_pool2d(y[None], 3, 2, 1, False, False),
    "average pool to the edge": lambda x, y: F.avg_pool1d(x, 4, 3, ceil_mode=True),
    "adaptive pools": lambda x, y: F.adaptive_avg_pool2d(x[None], (3, 4)).sum(1) + F.adaptive_avg_pool1d(y, 1).t(),
    "adaptive max pool": lambda x, y: (
        F.adaptive_max_pool2d(x.detach()[None, None], 2) + F.max_pool1d(y.detach()[None], 3)[:, :2]
    ),
    "attention": attention(scale=0.3),
    "causal attention": attention(is_causal=True),
    "masked attention": attention(),
    "baddbmm": lambda x, y: torch.baddbmm(y[0, :2], x.view(2, 2, 6), y.view(2, 6, 2), alpha=0.5),
    "stack, then unbind": lambda x, y: torch.stack([x, y], 1).unflatten(-1, (2, 3)).unbind(1)[1] * x.view(4, 2, 3),
    "axes of length 1": lambda x, y: (x[:, None, :, None].softmax(2) * y[:, :1, None, None]).sum(2).amax(-1) + y[:, 0],
    "broadcast, then reshaped": lambda x, y: x[:, None, :1].expand(4, 1, 6).reshape(4, 6, 1) * y[0, :, None],
}


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_equal_pytorchs_in_native_code_and_on_onnx_runtime(case, monkeypatch):
    def function(inputs):
        x, y = inputs["x"].requires_grad_(), inputs["y"].requires_grad_()
        result = CASES[case](x, y)
        if not result.requires_grad:
            return {"result": result}
        weights = inputs["weights"][: result.numel()].view_as(result)
        dx, dy = torch.autograd.grad(result, [x, y], weights, materialize_grads=True)
        return {"result": result, "dx": dx, "dy": dy}

    rng, shapes = np.random.default_rng(0), {"x": (4, 6), "y": (4, 6), "weights": 200}
    batches = [{name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()} for _ in range(3)]
    expected = list(map(step(function, compile=False), batches))

    def checked():
        compiled = step(function)
        for inputs, outputs in zip(batches, expected, strict=True):
            actual = compiled(inputs)
            for name in outputs:
                np.testing.assert_allclose(actual[name], outputs[name], rtol=1e-4, atol=1e-5, strict=True)
        return compiled

    assert_native(checked())
    forbid_native_code(monkeypatch)
    assert [type(x) for x in back_ends(checked())] == [Session]
