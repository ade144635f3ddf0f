import type { ContenderInfo, Mode, Results } from "../types.ts";
import { type Comparison, compareWithPedelec, listRealWorkloads } from "./comparison.ts";

interface Bar extends Comparison {
  contender: ContenderInfo;
}

const WIDTH = 880;
const MARGIN = 24;
const BARS_X = 360;
const MAX_BAR_WIDTH = 290;
const BAR_HEIGHT = 20;
const ROW_HEIGHT = 38;
const RUNS_X = 730;
const WINS_X = 815;
const TITLE = "Real work: calls per second, relative to pedelec-runtime";
const GROUP_TITLES: [Mode, string][] = [
  ["fresh", "Each call starts with fresh state"],
  ["reused", "Calls share state"],
];

/** The chart has an opaque background, since the page's theme may differ from `prefers-color-scheme`. */
const STYLE = `
svg { --background: #ffffff; --foreground: #1f2328; --muted: #59636e; --divider: #d1d9e0; --highlight: #0969da; --peer: #8c959f }
@media (prefers-color-scheme: dark) {
  svg { --background: #0d1117; --foreground: #f0f6fc; --muted: #9198a1; --divider: #3d444d; --highlight: #4493f8; --peer: #656c76 }
}
text { font: 14px system-ui, sans-serif; fill: var(--foreground) }
.title { font-size: 18px; font-weight: 600 }
.strong { font-weight: 600 }
.detail { font-size: 12px; fill: var(--muted) }
.background { fill: var(--background); stroke: var(--divider) }
.divider { stroke: var(--divider) }
.highlight { fill: var(--highlight) }
.peer { fill: var(--peer) }
`;

const escapeXml = (content: string): string => content.replaceAll("&", "&amp;").replaceAll("<", "&lt;");

const drawText = (x: number, y: number, style: string, content: string): string =>
  `<text x="${x}" y="${y}" class="${style}">${escapeXml(content)}</text>`;

/**
 * Returns an SVG with a bar for each contender. Peers can run different workloads, so their absolute means are not
 * comparable: each bar is relative to pedelec, in the same mode and on the same workloads.
 */
export function drawChart(results: Results): string {
  const totalCount = listRealWorkloads(results).length;
  const elements = [
    drawText(MARGIN, 36, "title", TITLE),
    drawText(
      MARGIN,
      56,
      "detail",
      `Geometric mean over those of ${totalCount} workloads that each can run, most of which use an npm package. Longer is faster.`,
    ),
    drawText(MARGIN, 72, "detail", `${results.machine}.`),
  ];
  let y = 86;
  for (const [mode, title] of GROUP_TITLES) {
    const bars = results.contenders
      .filter((contender) => contender.mode === mode)
      .map((contender) => ({ contender, ...compareWithPedelec(results, contender) }))
      .filter(({ workloadCount }) => workloadCount > 0)
      .sort((a, b) => a.ratio - b.ratio);
    const minRatio = Math.min(...bars.map(({ ratio }) => ratio));
    elements.push(
      `<path class="divider" d="M${MARGIN} ${y}H${WIDTH - MARGIN}"/>`,
      drawText(MARGIN, y + 24, "strong", title),
      drawText(RUNS_X, y + 24, "detail", "Can run"),
      drawText(WINS_X, y + 24, "detail", "Wins"),
    );
    y += 36;
    for (const bar of bars) {
      elements.push(...drawBar(bar, y, Math.max(1, Math.round((MAX_BAR_WIDTH * minRatio) / bar.ratio)), totalCount));
      y += ROW_HEIGHT;
    }
    y += 6;
  }
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${y}" viewBox="0 0 ${WIDTH} ${y}" role="img">
<title>${escapeXml(TITLE)}</title>
<style>${STYLE}</style>
<rect class="background" x="0.5" y="0.5" width="${WIDTH - 1}" height="${y - 1}" rx="6"/>
${elements.join("\n")}
</svg>
`;
}

function drawBar({ contender, ratio, workloadCount, wins }: Bar, y: number, length: number, total: number): string[] {
  const isPedelec = contender.role === "pedelec";
  const style = isPedelec ? "strong" : "plain";
  const detail = contender.isSecurityBoundary ? contender.limitation : `no security boundary: ${contender.limitation}`;
  const valueLabel = `${(1 / ratio).toLocaleString("en-US", { maximumSignificantDigits: 2 })}×`;
  return [
    drawText(MARGIN + 12, y + 12, style, contender.label),
    drawText(MARGIN + 12, y + 27, "detail", detail),
    `<rect class="${isPedelec ? "highlight" : "peer"}" x="${BARS_X}" y="${y + 5}" width="${length}" height="${BAR_HEIGHT}"/>`,
    drawText(BARS_X + length + 8, y + 20, style, valueLabel),
    drawText(RUNS_X, y + 20, style, `${workloadCount} of ${total}`),
    ...(isPedelec ? [] : [drawText(WINS_X, y + 20, style, String(wins.length))]),
  ];
}
