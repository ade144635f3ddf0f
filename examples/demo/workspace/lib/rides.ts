export interface Ride {
  station: string;
  minutes: number;
  km: number;
}

export async function readRides(): Promise<Ride[]> {
  const [, ...rows] = (await Deno.readTextFile("rides.csv")).trim().split("\n");
  return rows.map((row) => {
    const [station = "", minutes, km] = row.split(",");
    return { station, minutes: Number(minutes), km: Number(km) };
  });
}
