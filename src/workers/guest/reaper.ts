/** The reaper's entry. Each line of stdin is `+id` or `-id` of a process group. When stdin ends, those left are killed. */
const groups = new Set<number>();
let partialLine = "";
try {
  for await (const text of Deno.stdin.readable.pipeThrough(new TextDecoderStream())) {
    const lines = (partialLine + text).split("\n");
    partialLine = lines.pop() as string;
    for (const id of lines.map(Number)) {
      // To `kill`, groups 0 and 1 mean its own and every process.
      if (id > 1) groups.add(id);
      else groups.delete(-id);
    }
  }
} finally {
  for (const id of groups) {
    try {
      Deno.kill(-id, "SIGKILL");
    } catch {
      // ESRCH: the group has exited.
    }
  }
}

export {};
