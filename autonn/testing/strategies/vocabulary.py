"""The steps of random programs, in groups that are each as likely. The simplest come first."""

# {a} and {b} are operands; {axis}, {keepdims} and {shape} suit {a}.
STEPS = [
    [
        "np.square({a})", "np.tanh({a})", "-{a}", "an.sigmoid({a})", "np.exp({a})", "np.log({a})",
        "np.sqrt({a})", "np.abs({a})", "an.relu({a})", "2.5 * {a}", "1 - {a}", "1 / {a}",
        "{a} ** 3", "2 ** {a}",
    ],
    ["{a} + {b}", "{a} * {b}", "{a} - {b}", "{b} - {a}", "{a} / {b}", "{b} / {a}", "{a} ** {b}"],
    ["{a} @ {b}", "{b} @ {a}", "{a}.T @ {a}"],
    [
        "np.sum({a})", "np.mean({a})", "np.sum({a}, {axis}, keepdims={keepdims})",
        "np.mean({a}, {axis}, keepdims={keepdims})",
    ],
    [
        "{a}.T", "np.ravel({a})", "{a}.reshape(-1, 2)", "np.swapaxes({a}, 0, {axis})",
        "np.expand_dims({a}, {axis})", "np.squeeze({a})", "np.broadcast_to({a}, (2, *{shape}))",
        "{a}[0]", "{a}[..., ::-1]", "{a}[1:]", "{a}[..., ::2]", "{a}[[0, -1, 0]]",
    ],
]  # fmt: skip
