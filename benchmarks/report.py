"""The tables and the plot of docs/benchmarks.md. A benchmark's table follows a comment with its name."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
_PAGE = DOCS / "benchmarks.md"
_PLOTTED = (
    "linear.headline",
    "linear.wide",
    "linear.untuned",
    "distributed.flights",
    "nonlinear.networks",
    "nonlinear.tsne",
)


def _table_of(name):
    return re.compile(rf"(<!-- {re.escape(name)} -->\n)((?:\|.*\n)*)")


def record(name, rows):
    headings = list({heading: None for row in rows for heading in row})
    lines = [headings, ["---"] * len(headings), *([str(row.get(heading, "")) for heading in headings] for row in rows)]
    table = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
    page, found = _table_of(name).subn(lambda match: match[1] + table, _PAGE.read_text())
    assert found, f"{_PAGE} has no place for {name}"
    _PAGE.write_text(page)
    if name in _PLOTTED:
        _plot(page)


def _ratios(page):
    for name in _PLOTTED:
        lines = [
            [cell.strip(" *") for cell in line.split("|")[1:-1]]
            for line in _table_of(name).search(page)[2].splitlines()
        ]
        for cells in lines[2:]:
            row = dict(zip(lines[0], cells, strict=True))
            yield row["Work"], row["From"], float(row["Ratio"].split("x")[0].replace(",", ""))


def _plot(page):
    import matplotlib
    from matplotlib.figure import Figure

    ratios = list(_ratios(page))
    works = list(dict.fromkeys(work for work, _, _ in ratios))
    figure = Figure((8, 1 + 0.24 * len(works)), layout="constrained")
    axes = figure.subplots()
    for label, is_encoded, style in [("Once encoded", True, "o"), ("From the file", False, "D")]:
        points = [(ratio, works.index(work)) for work, start, ratio in ratios if (start == "shards") == is_encoded]
        axes.plot([ratio for ratio, _ in points], [place for _, place in points], style, label=label, markersize=5)
    axes.axvline(1, color="black", linewidth=1)
    axes.axvline(2, color="grey", linewidth=1, linestyle=":")
    axes.set(xscale="log", xlabel="The peer's time over Thalweg's. Left of 1, the peer is faster")
    axes.set_xticks(ticks := [0.5, 1, 2, 5, 10, 20, 50, 100], [f"{tick}x" for tick in ticks])
    axes.set_yticks(range(len(works)), works, fontsize=9)
    axes.invert_yaxis()
    axes.grid(axis="y", color="0.92")
    axes.spines[:].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "thalweg"}):
        figure.savefig(DOCS / "images" / "benchmarks.svg", metadata={"Date": None})
