const integerFormat = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const decimalFormat = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const timeFormat = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const dateTimeFormat = new Intl.DateTimeFormat("en", { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });

export function formatCount(value: number): string {
  return (value < 10 ? decimalFormat : integerFormat).format(value);
}

export function formatDuration(ms: number): string {
  return ms < 1000 ? `${formatCount(ms)} ms` : `${formatCount(ms / 1000)} s`;
}

export function formatTime(timestamp: number | string): string {
  return timeFormat.format(new Date(timestamp));
}

export function formatDateTime(timestamp: number | string): string {
  return dateTimeFormat.format(new Date(timestamp));
}

/** Formats a duration that may be long, such as an age or a total of CPU time. */
export function formatElapsed(ms: number): string {
  const seconds = Math.floor(ms / 1000);
  if (seconds < 60) return formatDuration(Math.max(ms, 0));
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes} min ${seconds % 60} s`;
  return `${formatCount(Math.floor(minutes / 60))} h ${minutes % 60} min`;
}
