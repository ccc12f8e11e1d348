"""The measurements as Markdown tables and as a chart."""

from rows import LIMITS, RACES

TITLES = {
    "step": "Training steps",
    "odd": "Training steps that nobody tunes for",
    "infer": "Inference",
    "fit": "`fit`, per step",
    "eager": "A scalar chain, and `gradcheck`",
    "transform": "Derivatives of functions",
    "file": "Saving and loading",
}
UNITS = {
    "s": {"s": 1, "ms": 1e-3, "µs": 1e-6},
    "B": {"MB": 1e6, "kB": 1e3},
}


def figure(number):
    return f"{float(f'{number:.3g}'):,.10g}"


def amount(number, unit):
    name = next((name for name, size in UNITS[unit].items() if number >= size), [*UNITS[unit]][-1])
    return f"{figure(number / UNITS[unit][name])} {name}"


def judged(ratio, goal, bound="goal"):
    if goal is None:
        return f"{figure(ratio)}×"
    met = ratio >= goal if bound == "goal" else ratio <= goal
    return f"{figure(ratio)}× ({bound} {goal}×{'' if met else ', **missed**'})"


def lead(figures, ours, *peers, key="time"):
    """The best peer's figure divided by ours."""
    return min(figures[peer][key] for peer in peers) / figures[ours][key]


def section(results, *prefixes):
    return {name: figures for name, figures in results.items() if name.split("/")[0] in prefixes}


def table(title, rows):
    """`rows` are dicts from a heading to a cell."""
    if not (rows := list(rows)):
        return ""
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    lines = [headings, ["---"] * len(headings)]
    lines += [[row.get(heading, "") for heading in headings] for row in rows]
    return f"\n### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def times(results, machine):
    for name, figures in results.items():
        race = RACES[name]
        row = {"Row": name, "Size": str(race.about)}
        row |= {f"{label}, µs": figure(one["time"] * 1e6) for label, one in figures.items()}
        for (ours, *peers), goal in race.goals.items():
            heading = f"{ours} vs {peers[0] if len(peers) == 1 else 'faster peer'}"
            row[heading] = judged(lead(figures, ours, *peers), goal)
        if name.startswith(("step", "odd")):
            products = race.about.multiply_adds() / machine[race.about.dtype]
            memory = race.about.traffic() / machine["bandwidth"]
            row["floor, µs: products; memory"] = f"{microseconds(products)}; {microseconds(memory)}"
        yield row


def microseconds(seconds):
    return figure(round(seconds * 1e6, 3))


def first_calls_and_memory(results):
    for name, figures in results.items():
        row = {"Row": name}
        for label in "compiled", "JAX":
            row[f"{label}, first call"] = amount(figures[label]["first call"], "s")
        row["compiled vs JAX"] = judged(lead(figures, "compiled", "JAX", key="first call"), 2)
        row |= {f"{label}, MB": figure(one["memory"] / 1e6) for label, one in figures.items()}
        ratio = min(lead(figures, ours, "PyTorch", key="memory") for ours in ("compiled", "eager"))
        row["our larger vs PyTorch"] = judged(ratio, None if name.endswith("wide") else 2)
        yield row


def limits(results):
    for name in filter(results.get, LIMITS):
        for what, (baseline, measured, unit, limit) in results[name].items():
            yield {
                "Row": name,
                "Compares": what,
                "First": amount(baseline, unit),
                "Second": amount(measured, unit),
                "Ratio": judged(measured / baseline, limit, "limit"),
            }


def describe(machine):
    single, double = (figure(2 * machine[dtype] / 1e9) for dtype in ("float32", "float64"))
    return (
        f"Measured on {machine['hardware']}.\n{machine['software']}.\n"
        f"NumPy's matrix product reaches {single} GFLOP/s in float32 and {double} in float64.\n"
        f"Memory moves at {figure(machine['bandwidth'] / 1e9)} GB/s.\n"
    )


def tables(results, machine):
    parts = [table(title, times(section(results, key), machine)) for key, title in TITLES.items()]
    steps = section(results, "step", "odd")
    parts.insert(2, table("First call and peak memory", first_calls_and_memory(steps)))
    parts.append(table("Import, long runs and growth", limits(results)))
    return describe(machine) + "".join(parts)


def progress(name, figures):
    """One line about a row, which may lack some of its columns."""
    if name == "machine":
        return describe(figures)
    if name in LIMITS:
        return f"{name}: " + "; ".join(row["Ratio"] for row in limits({name: figures}))
    return f"{name}: " + "; ".join(
        f"{label} {amount(one['time'], 's')} "
        f"(first call {amount(one['first call'], 's')}, peak {amount(one['memory'], 'B')})"
        for label, one in figures.items()
    )


def chart(results, path):
    """A bar for each training step's lead over its peer, and a tick at its goal."""
    import matplotlib.pyplot as plt  # only now, since a worker's peak memory starts from ours

    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "autonn", "font.size": 9}
    picture, panels = plt.subplots(1, 2, figsize=(8, 4.4), sharey=True, layout="constrained")
    titles = "Compiled, against the faster peer", "Eager, against PyTorch"
    sets = {"step": ("the workload", -0.2, "#1f6fb2"), "odd": ("its neighbour", 0.2, "#9cc3e4")}
    workloads = [name.removeprefix("step/") for name in section(RACES, "step")]
    for column, (panel, title) in enumerate(zip(panels, titles, strict=True)):
        for name, figures in section(results, *sets).items():
            prefix, workload = name.split("/")
            label, offset, colour = sets[prefix]
            pair, goal = list(RACES[name].goals.items())[column]
            ratio, y = lead(figures, *pair), workloads.index(workload) + offset
            panel.barh(y, ratio, 0.38, color=colour, label=label)
            panel.vlines(goal, y - 0.2, y + 0.2, "#d9480f", label="goal")
            margin = panel.get_yaxis_transform()
            panel.text(1.01, y, f"{figure(ratio)}×", transform=margin, va="center", size=8)
        panel.axvline(1, color="grey", linewidth=0.6, zorder=0)
        panel.set(title=title, xlabel="times as fast", ylim=(len(workloads) - 0.4, -0.6))
        panel.set_yticks(range(len(workloads)), workloads)
        panel.spines[["top", "right"]].set_visible(False)
    handles, labels = panels[0].get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))
    picture.legend(legend.values(), legend, loc="outside lower center", ncols=3, frameon=False)
    picture.savefig(path, metadata={"Date": None})
