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
    if result["target"] and ratio:
        target = f"{result['target']:g}{'' if ratio >= result['target'] else ', missed'}"
    elif result["most"]:
        target = f"under {figure(result['most'])}{'' if ours < result['most'] else ', missed'}"
    elif result["least"]:
        target = f"over {figure(result['least'])}{'' if ours >= result['least'] else ', missed'}"
    return [
        result["work"],
        f"{figure(ours)} {result['unit']}".strip(),
        ", ".join(f"{name} {figure(value)}" for name, value in peers),
        (f"{ratio:.3g}" if ratio < 100 else figure(ratio)) if ratio else "",
        target,
    ]


def write_table(suite: str, results: list[dict]) -> None:
    if not (shown := [cells(result)[:-1] for result in results if result["shown"]]):
        return
    lines = [["Work", "duly", "Peers", "Times the best"], *shown]
    columns = [column for column in zip(*lines, strict=True) if any(column[1:])]
    head, *body = (f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))
    table = "\n".join([head, "|---" * len(columns) + "|", *body])
    before, _, rest = PAGE.read_text(encoding="utf-8").partition(marker := f"<!-- {suite} -->\n")
    after = re.sub(r"\A(\|.*\n)*", "", rest)
    PAGE.write_text(f"{before}{marker}{table}\n{after}", encoding="utf-8")


def draw_chart() -> None:
    """From the page, so that it is whole after a run of only some suites."""
    from matplotlib import pyplot

    compared = r"^\| ([^|]+) \|[^|]+\|[^|]+\| ([\d.,]+) \|$"
    found = re.findall(compared, PAGE.read_text(encoding="utf-8"), re.MULTILINE)[::-1]
    works = [work.replace("`", "") for work, _ in found]
    ratios = [float(ratio.replace(",", "")) for _, ratio in found]
    picture, axes = pyplot.subplots(figsize=(10, 0.26 * len(works) + 1), layout="constrained")
    colours = ["#a5b4fc" if ratio >= 1 else "#fca5a5" for ratio in ratios]
    bars = axes.barh(
        range(len(works)), [ratio - 1 for ratio in ratios], left=1, color=colours, tick_label=works
    )
    axes.bar_label(bars, [figure(ratio) for ratio in ratios], label_type="edge", padding=4)
    axes.axvline(1, color="#312e81", linewidth=1)
    axes.set(xlabel="Times as good as the best peer", xscale="log", ymargin=0.01, xmargin=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    picture.savefig(CHART, dpi=110)
