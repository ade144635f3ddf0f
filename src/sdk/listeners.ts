import { validateFunction } from "../core/validators.ts";

/**
 * Wraps an application's listener so that an exception or a rejection is logged and not propagated. Listeners are
 * called from code that also serves other runs, which an uncaught error would fail.
 */
export function catchListenerErrors<Arguments extends unknown[]>(
  listener: (...args: Arguments) => unknown,
  field: string,
): (...args: Arguments) => void {
  validateFunction(listener, field);
  const logError = (error: unknown): void => console.error(`pedelec-runtime: ${field} failed:`, error);
  return (...args) => {
    try {
      const result = listener(...args);
      if (result instanceof Promise) result.catch(logError);
    } catch (error) {
      logError(error);
    }
  };
}
