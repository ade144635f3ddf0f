/** JSON that the host forwards without parsing, or "" for `undefined`. A large text stays in UTF-8 bytes. */
export type JsonText = string | Uint8Array;

const decoder = new TextDecoder();

export function decodeJsonText(text: JsonText): string {
  return typeof text === "string" ? text : decoder.decode(text);
}

export function parseJsonText(text: JsonText | undefined): unknown {
  return text?.length ? JSON.parse(decodeJsonText(text)) : undefined;
}

/** Adds a member to `objectJson`, which has at least one already. `valueJson` must be valid JSON. */
export function appendJsonMember(objectJson: string, name: string, valueJson: string): string {
  return `${objectJson.slice(0, -1)},"${name}":${valueJson}}`;
}
