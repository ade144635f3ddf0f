import uPlot from "uplot";
import { createElement } from "./dom.ts";
import { formatTime } from "./format.ts";
import type { Unit } from "./units.ts";

const HEIGHT = 130;
const MIN_SPAN_S = 30;
const MAX_POINTS = 300;

export interface Line {
  label: string;
  /** The name of a colour in the style sheet. */
  color: string;
}

/** A time-series plot. Its legend shows the latest values, or the values under the cursor. */
export class Plot {
  readonly #plot: uPlot;
  readonly #legendValues: HTMLElement[];
  readonly #unit: Unit;
  #points: (number | null)[][] = [];

  constructor(card: HTMLElement, lines: Line[], unit: Unit) {
    const { format, scale, steps } = unit;
    this.#unit = unit;
    this.#legendValues = lines.map(({ color }) => {
      const legendValue = createElement("b", "");
      legendValue.style.color = `var(--${color})`;
      return legendValue;
    });
    const legend = lines.map(({ label }, seriesIndex) =>
      createElement("p", "", this.#legendValues[seriesIndex] ?? "", createElement("span", "", label)),
    );
    const frame = createElement("div", "plot");
    card.append(createElement("div", "figures", ...legend), frame);

    const axis: uPlot.Axis = {
      stroke: createColorGetter("muted"),
      font: "11px system-ui, sans-serif",
      ticks: { show: false },
      grid: { stroke: createColorGetter("line"), width: 1 },
    };
    const options: uPlot.Options = {
      width: frame.clientWidth,
      height: HEIGHT,
      // The right padding fits half of a time label.
      padding: [10, 26, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false }, sync: { key: "time" } },
      scales: {
        x: { range: (_, first, last) => [Math.min(first, last - MIN_SPAN_S), last] },
        y: scale,
      },
      axes: [
        {
          ...axis,
          size: 24,
          space: 90,
          grid: { show: false },
          values: (_, ticks) => ticks.map((seconds) => formatTime(seconds * 1000)),
        },
        { ...axis, ...steps, size: 56, space: 28, values: (_, values) => values.map(format) },
      ],
      series: [
        {},
        ...lines.map(({ color }, seriesIndex) => ({
          stroke: createColorGetter(color),
          width: 2,
          points: { show: false },
          ...(seriesIndex === 0 && !scale.log && { fill: createColorGetter(color, "1f") }),
        })),
      ],
      hooks: { setCursor: [({ cursor }) => this.#showLegendValues(cursor.idx)] },
    };
    this.#plot = new uPlot(options, undefined, frame);
    new ResizeObserver(() => this.#plot.setSize({ width: frame.clientWidth, height: HEIGHT })).observe(frame);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#plot.redraw());
  }

  /** A missing value leaves a gap in its series. */
  add(timestamp: number, values: (number | null | undefined)[]): void {
    this.#points = [...this.#points.slice(1 - MAX_POINTS), [timestamp / 1000, ...values.map((value) => value ?? null)]];
    const clampValue = (value?: number | null): number | null =>
      typeof value === "number" ? Math.max(value, this.#unit.minimum) : null;
    const columns = this.#plot.series.map((_, seriesIndex) =>
      this.#points.map((point) => clampValue(point[seriesIndex])),
    );
    this.#plot.setData(columns as uPlot.AlignedData);
    this.#showLegendValues(this.#plot.cursor.idx);
  }

  clear(): void {
    this.#points = [];
  }

  #showLegendValues(index: number | null | undefined): void {
    const { format, minimum } = this.#unit;
    const point = this.#points.at(index ?? -1);
    for (const [seriesIndex, legendValue] of this.#legendValues.entries()) {
      const value = point?.[seriesIndex + 1];
      if (typeof value !== "number") legendValue.textContent = "–";
      else legendValue.textContent = value < minimum ? `<${format(minimum)}` : format(value);
    }
  }
}

/** The color is read on every draw, so that the plot follows the light or dark theme. */
function createColorGetter(color: string, alpha = ""): () => string {
  return () => getComputedStyle(document.documentElement).getPropertyValue(`--${color}`).trim() + alpha;
}
