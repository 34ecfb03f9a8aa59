"""Writes results into docs/performance.md, and draws its chart."""

import re

from benchmarks.harness import ROOT

PAGE = ROOT / "docs/performance.md"
CHART = ROOT / "docs/images/speed.png"


def figure(value: float) -> str:
    rounded = float(f"{value:.3g}" if value >= 100 else f"{value:.2g}")
    return f"{rounded:,.0f}" if rounded >= 10 else f"{rounded:g}"


def cells(result: dict) -> list[str]:
    """The work, duly's figure, the peers' from the best down, the ratio to the best, and the target."""
    ours, rising = result["duly"], result["higher_is_better"]
    peers = sorted(result["peers"].items(), key=lambda peer: peer[1], reverse=rising)
    ratio = (ours / peers[0][1] if rising else peers[0][1] / ours) if peers else None
    target = ""
    if result["target"]:
        target = f"{result['target']:g}{'' if ratio >= result['target'] else ', missed'}"
    elif result["most"]:
        target = f"under {figure(result['most'])}{'' if ours < result['most'] else ', missed'}"
    return [
        result["work"],
        f"{figure(ours)} {result['unit']}".strip(),
        ", ".join(f"{name} {figure(value)}" for name, value in peers),
        (f"{ratio:.3g}" if ratio < 100 else figure(ratio)) if ratio else "",
        target,
    ]


def write_table(suite: str, results: list[dict]) -> None:
    lines = [["Work", "duly", "Peers", "Times the best", "Target"], *map(cells, results)]
    columns = [column for column in zip(*lines, strict=True) if any(column[1:])]
    head, *body = (f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))
    table = "\n".join([head, "|---" * len(columns) + "|", *body])
    before, _, rest = PAGE.read_text(encoding="utf-8").partition(marker := f"<!-- {suite} -->\n")
    after = re.sub(r"\A(\|.*\n)*", "", rest)
    PAGE.write_text(f"{before}{marker}{table}\n{after}", encoding="utf-8")


def draw_chart() -> None:
    """From the page, so that it is whole after a run of only some suites."""
    from matplotlib import pyplot

    targeted = r"^\| ([^|]+) \|[^|]+\|[^|]+\| ([\d.]+) \| ([\d.]+)(?:, missed)? \|$"
    found = re.findall(targeted, PAGE.read_text(encoding="utf-8"), re.MULTILINE)
    works, ratios, targets = zip(*((w, float(r), float(t)) for w, r, t in reversed(found)), strict=True)
    picture, axes = pyplot.subplots(figsize=(9, 0.3 * len(works) + 1), layout="constrained")
    bars = axes.barh(works, ratios, color="#a5b4fc", label="duly")
    axes.bar_label(bars, [figure(ratio) for ratio in ratios], label_type="edge", padding=6)
    axes.scatter(targets, works, marker="|", s=200, color="#312e81", label="target", zorder=3)
    axes.set(xlabel="Times better than the best peer")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper right", frameon=False)
    picture.savefig(CHART, dpi=110)
