/** The build wraps the whole guest in this function, so that its text can be passed to a new thread. */
declare function guest(url: string, thread?: typeof guestThread): Promise<void> | undefined;
/** The URL that the guest's own stack frames carry. */
declare const guestUrl: string;
declare const guestThread: import("./threads/spawn.ts").ThreadOptions | undefined;
/** A script whose value is the module `cjs-module-lexer`. The build inlines it. */
declare const commonJsLexerSource: string;
/** False in the build for spawned workers. */
declare const includesForkServer: boolean;
