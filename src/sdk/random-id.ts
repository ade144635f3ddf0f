/** Returns about 52 random bits in base 36. The id is not a secret, and `crypto.randomUUID` needs a secure context. */
export function generateRandomId(): string {
  return Math.floor(Math.random() * 2 ** 52).toString(36);
}
