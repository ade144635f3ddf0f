/** `JSON.stringify` writes a control character as six bytes, and no other UTF-16 code unit as more. */
const MAX_BYTES_PER_CODE_UNIT = 6;
const QUOTE_BYTES = 2;

/**
 * Removes the middle of the longest texts, until all of them together take at most `maxBytes` as JSON strings.
 * `maxBytes` must be large enough for a notice in each text.
 */
export function truncateTexts(texts: readonly string[], maxBytes: number): readonly string[] {
  const upperBound = texts.reduce((sum, text) => sum + text.length * MAX_BYTES_PER_CODE_UNIT + QUOTE_BYTES, 0);
  if (upperBound <= maxBytes) return texts;
  const results = [...texts];
  const entries = texts.map((text, index) => ({ text, index, byteCount: measureJsonBytes(text.slice(0, maxBytes)) }));
  let remainingBytes = maxBytes;
  // Smallest first, so that what one text leaves of its equal share goes to the larger ones.
  for (const [rank, { text, index, byteCount }] of entries.sort((a, b) => a.byteCount - b.byteCount).entries()) {
    const shareBytes = Math.floor(remainingBytes / (texts.length - rank));
    if (byteCount > shareBytes) results[index] = truncateMiddle(text, shareBytes);
    remainingBytes -= Math.min(byteCount, shareBytes);
  }
  return results;
}

function truncateMiddle(text: string, maxBytes: number): string {
  for (let partLength = Math.floor(Math.min(text.length, maxBytes) / 2); ;) {
    const notice = `\n[${text.length - 2 * partLength} characters were omitted to fit the message. Request less, or use a file.]\n`;
    // A cut may split a surrogate pair.
    const result = (text.slice(0, partLength) + notice + text.slice(text.length - partLength)).toWellFormed();
    const byteCount = measureJsonBytes(result);
    if (byteCount <= maxBytes || partLength === 0) return result;
    // The margin bounds the number of iterations when the kept characters are costlier than the removed ones.
    partLength = Math.floor(partLength * (maxBytes / byteCount) * 0.95);
  }
}

function measureJsonBytes(text: string): number {
  return Buffer.byteLength(JSON.stringify(text));
}
