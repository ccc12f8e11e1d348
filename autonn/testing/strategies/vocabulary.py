"""The steps of random programs, in groups that are each as likely. The simplest come first."""

# {a} and {b} are operands; {axis}, {keepdims} and {shape} suit {a}.
STEPS = [
    [
        "np.square({a})", "np.tanh({a})", "-{a}", "np.exp({a})", "np.log({a})", "np.sqrt({a})",
        "np.sin({a})", "np.cos({a})", "np.tan({a})", "np.arctan({a})", "np.arcsin({a})",
        "np.sinh({a})", "np.cosh({a})", "np.arcsinh({a})", "np.log1p({a})", "np.expm1({a})",
        "np.cbrt({a})", "np.exp2({a})", "np.log10({a})", "np.sinc({a})", "an.erf({a})",
        "2.5 * {a}", "1 - {a}", "1 / {a}", "{a} ** 3", "2 ** {a}",
    ],
    [
        "an.sigmoid({a})", "an.relu({a})", "np.abs({a})", "an.softplus({a})", "an.gelu({a})",
        "an.gelu({a}, approximate='tanh')", "an.silu({a})", "an.elu({a})", "an.leaky_relu({a})",
        "np.clip({a}, -1, 1)", "an.softmax({a}, axis={axis})", "an.log_softmax({a}, axis={axis})",
    ],
    ["{a} + {b}", "{a} * {b}", "{a} - {b}", "{b} - {a}", "{a} / {b}", "{b} / {a}", "{a} ** {b}"],
    [
        "np.maximum({a}, {b})", "np.minimum({a}, {b})", "np.hypot({a}, {b})",
        "np.logaddexp({a}, {b})", "np.arctan2({a}, {b})", "np.where({a} > 0.5, {a}, {b})",
    ],
    [
        "{a} @ {b}", "{b} @ {a}", "{a}.T @ {a}", "np.outer({a}, {b})",
        "np.einsum('...i,...i->...', {a}, {b})", "np.trace({a})",
    ],
    [
        "np.sum({a})", "np.mean({a})", "np.sum({a}, {axis}, keepdims={keepdims})",
        "np.mean({a}, {axis}, keepdims={keepdims})", "np.max({a}, {axis}, keepdims={keepdims})",
        "np.min({a})", "np.prod({a}, {axis})", "np.var({a}, {axis})", "np.std({a})",
        "np.cumsum({a}, {axis})", "np.linalg.norm({a})", "an.logsumexp({a}, axis={axis})",
    ],
    [
        "{a}.T", "np.ravel({a})", "{a}.reshape(-1, 2)", "np.swapaxes({a}, 0, {axis})",
        "np.expand_dims({a}, {axis})", "np.squeeze({a})", "np.broadcast_to({a}, (2, *{shape}))",
        "{a}[0]", "{a}[..., ::-1]", "{a}[1:]", "{a}[..., ::2]", "{a}[[0, -1, 0]]",
        "np.concatenate([{a}, {b}], {axis})", "np.stack([{a}, {b}], {axis})",
        "np.roll({a}, 1, {axis})", "np.pad({a}, 1)", "np.tile({a}, 2)", "np.sort({a}, {axis})",
    ],
]  # fmt: skip
