// The Runtime Module. It runs in the Workspace, on the service; the page only sends it there.

export interface Ride {
  bike: string;
  km: number;
}

/** Rounds to metres, because a sum such as 1.1 + 2.2 is not exact in binary floating point. */
const kilometreFormat = new Intl.NumberFormat("en", { maximumFractionDigits: 3, useGrouping: false });

/** One CSV row for each bike, with its number of rides and their distance. */
export function toCsv(rides: Ride[]): string {
  const totals = new Map<string, { count: number; distance: number }>();
  for (const { bike, km } of rides) {
    const { count, distance } = totals.get(bike) ?? { count: 0, distance: 0 };
    totals.set(bike, { count: count + 1, distance: distance + km });
  }
  const rows = [...totals].map(
    ([bike, { count, distance }]) => `"${bike.replaceAll('"', '""')}",${count},${kilometreFormat.format(distance)}`,
  );
  return `${["bike,rides,km", ...rows].join("\n")}\n`;
}
