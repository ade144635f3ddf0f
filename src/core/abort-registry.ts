/** Groups items by AbortSignal, with one listener for each signal. Adding and removing listeners takes linear time. */
export class AbortRegistry<Item> {
  readonly #registrations = new Map<AbortSignal, { items: Set<Item>; listener: () => void }>();
  readonly #onAbort: (items: Item[], reason: unknown) => void;

  constructor(onAbort: (items: Item[], reason: unknown) => void) {
    this.#onAbort = onAbort;
  }

  add(signal: AbortSignal, item: Item): void {
    if (this.#registrations.get(signal)?.items.add(item)) return;
    const items = new Set([item]);
    const listener = (): void => this.#onAbort([...items], signal.reason);
    this.#registrations.set(signal, { items, listener });
    signal.addEventListener("abort", listener);
  }

  delete(signal: AbortSignal, item: Item): void {
    const registration = this.#registrations.get(signal);
    if (!registration?.items.delete(item) || registration.items.size > 0) return;
    this.#registrations.delete(signal);
    signal.removeEventListener("abort", registration.listener);
  }
}
