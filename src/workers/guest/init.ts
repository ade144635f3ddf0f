/**
 * The init process of a container. It spawns the command, forwards signals to it, reaps orphans, and exits with the
 * command's status. The first argument is the prefix of the environment variables that belong to the command.
 */
const P_ALL = 0;
const WEXITED = 4;
const WNOWAIT = 0x0100_0000;
const SIGINFO_BYTES = 128;
/** The index of `si_pid` in a 64-bit `siginfo_t`, in 32-bit words. */
const SIGINFO_PID_INDEX = 4;
const FORWARDED_SIGNALS = ["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2"] as const;

const { symbols: libc } = Deno.dlopen("libc.so.6", {
  waitid: { parameters: ["i32", "u32", "buffer", "i32"], result: "i32", nonblocking: true },
  waitpid: { parameters: ["i32", "pointer", "i32"], result: "i32" },
});

const [envPrefix = "", executablePath = "", ...args] = Deno.args;
const envEntries = Object.entries(Deno.env.toObject())
  .filter(([name]) => name.startsWith(envPrefix))
  .map(([name, value]) => [name.slice(envPrefix.length), value]);

for (const signal of FORWARDED_SIGNALS) Deno.addSignalListener(signal, () => forwardSignal(signal));
const child = new Deno.Command(executablePath, {
  args,
  clearEnv: true,
  env: Object.fromEntries(envEntries),
  // In this process group, the command would receive a terminal's SIGINT twice, and skip its drain.
  detached: true,
  stdin: "inherit",
  stdout: "inherit",
  stderr: "inherit",
}).spawn();
void reapOrphans();
Deno.exit((await child.status).code);

function forwardSignal(signal: Deno.Signal): void {
  try {
    child.kill(signal);
  } catch {
    // The command has exited, and its status is about to resolve.
  }
}

/** `WNOWAIT` leaves the command's own status for `child.status` to collect. */
async function reapOrphans(): Promise<void> {
  for (;;) {
    const info = new Int32Array(SIGINFO_BYTES / 4);
    // A failure is EINTR, or ECHILD just before this process exits.
    if ((await libc.waitid(P_ALL, 0, info, WEXITED | WNOWAIT)) !== 0) continue;
    const pid = info[SIGINFO_PID_INDEX] as number;
    if (pid === child.pid) return;
    libc.waitpid(pid, null, 0);
  }
}

export {};
