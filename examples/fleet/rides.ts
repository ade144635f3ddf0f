export interface Ride {
  km: number;
}

export function totalKm(rides: Ride[]): number {
  return rides.reduce((sum, ride) => sum + ride.km, 0);
}
