const STORAGE_KEY = "pedelec-token";

/** Returns this tab's token. One in the URL fragment is moved to `sessionStorage`, and removed from the history. */
export function loadToken(): string | null {
  // Not `URLSearchParams`, which would read a token's `+` as a space.
  const fragmentToken = /^#token=(.*)/.exec(location.hash)?.[1];
  if (fragmentToken !== undefined) {
    history.replaceState(null, "", location.pathname);
    storeToken(
      fragmentToken.replace(/%([0-7][\da-f])/gi, (_, hex: string) => String.fromCharCode(Number.parseInt(hex, 16))),
    );
  }
  return sessionStorage.getItem(STORAGE_KEY) || null;
}

export function storeToken(token: string): void {
  sessionStorage.setItem(STORAGE_KEY, token.trim());
}

export function clearToken(): void {
  sessionStorage.removeItem(STORAGE_KEY);
}
