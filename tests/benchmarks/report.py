"""The measurements as Markdown tables and as a chart."""

from rows import LIMITS, RACES

TITLES = {
    "real": "Real models",
    "predict": "Predicting",
    "step": "Small models",
    "science": "Science",
    "fit": "`fit`, per step",
    "eager": "A scalar chain, and `gradcheck`",
    "transform": "Eager derivatives of functions",
    "file": "Saving and loading",
}
NEIGHBOURS = {"real": "real-odd", "step": "odd"}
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


def times(results, prefix, machine):
    for name, figures in section(results, prefix).items():
        race, workload = RACES[name], name.removeprefix(f"{prefix}/")
        row = {"Row": workload, "Size": str(race.about)}
        row |= {label: amount(one["time"], "s") for label, one in figures.items()}
        for (ours, *peers), goal in race.goals.items():
            heading = f"{ours} vs {peers[0] if len(peers) == 1 else 'faster peer'}"
            row[heading] = judged(lead(figures, ours, *peers), goal)
        if prefix == "science":
            row["first calls"] = "; ".join(amount(x["first call"], "s") for x in figures.values())
        if prefix in NEIGHBOURS:
            row |= about_a_step(results, prefix, workload, machine)
        yield row


def about_a_step(results, prefix, workload, machine):
    """The further columns of a training step."""
    race, row = RACES[f"{prefix}/{workload}"], {}
    labels, goal = next(iter(race.goals.items()))
    if neighbour := results.get(f"{NEIGHBOURS[prefix]}/{workload}"):
        ratio = lead(neighbour, *labels)
        row["its neighbour"] = f"{figure(ratio)}×" + " (**missed**)" * int(ratio < goal)
    if prefix == "real" and (compiled := results.get(f"torch.compile/{workload}")):
        row["vs torch.compile"] = judged(lead(compiled, "compiled", "torch.compile"), None)
    return row | {"floor": amount(race.about.multiply_adds() / machine[race.about.dtype], "s")}


def first_calls_and_memory(results):
    for name, figures in section(results, "real", "step").items():
        row = {"Row": name.split("/")[1]}
        row["first call"] = amount(figures["compiled"]["first call"], "s")
        row["JAX's"] = amount(figures["JAX"]["first call"], "s") if "JAX" in figures else ""
        row["peak memory"] = amount(figures["compiled"]["memory"], "B")
        row["PyTorch's"] = amount(figures["PyTorch"]["memory"], "B")
        yield row


def limits(results):
    for name in filter(results.get, LIMITS):
        cells = [
            f"{what}: {amount(first, unit)} and {amount(second, unit)}, "
            + judged(second / first, limit, "limit")
            for what, (first, second, unit, limit) in results[name].items()
        ]
        yield {"Row": name} | dict(zip(("Time", "Memory"), cells, strict=False))


def describe(machine):
    single, double = (figure(2 * machine[dtype] / 1e9) for dtype in ("float32", "float64"))
    return (
        f"Measured on {machine['hardware']}.\n{machine['software']}.\n"
        f"A large matrix product reaches {single} GFLOP/s in float32 and {double} in float64.\n"
    )


def tables(results, machine):
    parts = [table(title, times(results, prefix, machine)) for prefix, title in TITLES.items()]
    parts.insert(3, table("First call and peak memory", first_calls_and_memory(results)))
    parts.append(table("Import, long runs and growth", limits(results)))
    return describe(machine) + "".join(parts)


def progress(name, figures):
    """One line about a row, which may lack some of its columns."""
    if name == "machine":
        return describe(figures)
    if name in LIMITS:
        return "; ".join(next(limits({name: figures})).values())
    return f"{name}: " + "; ".join(
        f"{label} {amount(one['time'], 's')} "
        f"(first call {amount(one['first call'], 's')}, peak {amount(one['memory'], 'B')})"
        for label, one in figures.items()
    )


def chart(results, path):
    """A bar for each training step's lead over its peer, and a tick at its goal."""
    import matplotlib.pyplot as plt  # only now, since a worker's peak memory starts from ours

    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "autonn", "font.size": 9}
    picture, panels = plt.subplots(1, 2, figsize=(8, 3.8), layout="constrained")
    titles = {
        "real": "Real models, against PyTorch",
        "step": "Small models, against the faster peer",
    }
    for panel, (prefix, title) in zip(panels, titles.items(), strict=True):
        workloads = [name.split("/")[1] for name in section(RACES, prefix)]
        looks = {prefix: ("the workload", -0.2, "#1f6fb2")}
        looks[NEIGHBOURS[prefix]] = ("its neighbour", 0.2, "#9cc3e4")
        for name, figures in section(results, *looks).items():
            label, offset, colour = looks[name.split("/")[0]]
            labels, goal = next(iter(RACES[name].goals.items()))
            ratio, y = lead(figures, *labels), workloads.index(name.split("/")[1]) + offset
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
