/** Settles as `promise` does, or rejects with `signal.reason` if `signal` aborts first. */
export async function raceAbort<T>(promise: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  const { promise: aborted, reject } = Promise.withResolvers<never>();
  const onAbort = (): void => reject(signal?.reason);
  if (signal?.aborted) onAbort();
  signal?.addEventListener("abort", onAbort);
  return Promise.race([aborted, promise]).finally(() => signal?.removeEventListener("abort", onAbort));
}
