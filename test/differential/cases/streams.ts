import type { Case } from "../case.ts";

export const streams: Case[] = [
  { name: "arguments and main module", runs: [`console.log(Deno.args, Deno.mainModule, process.argv.slice(1));`] },
  {
    name: "environment reads as empty",
    runs: [`console.log(Deno.env.get("HOME"), process.env.NODE_ENV, Deno.env.toObject(), Deno.noColor);`],
  },
  { name: "large output without a final newline", runs: [`process.stdout.write("é".repeat(100_000));`] },
  {
    name: "structuredClone and instanceof",
    runs: [
      `console.log(structuredClone(new Map([[1, new Date(0)]])).get(1) instanceof Date, await Deno.readFile("nope").catch((e) => e instanceof Deno.errors.NotFound));`,
    ],
  },
  {
    name: "stdin is at its end",
    runs: [
      `console.log(await Deno.stdin.read(new Uint8Array(8)), prompt("?"));`,
      `console.log(JSON.stringify(await new Response(Deno.stdin.readable).text()));`,
      `for await (const c of process.stdin) console.log(c); console.log("end");`,
    ],
  },
  {
    name: "every way to write keeps its order",
    runs: [
      `import fs from "node:fs"; const b = (s: string) => new TextEncoder().encode(s); console.log(1); Deno.stdout.writeSync(b("2")); process.stdout.write("3"); fs.writeSync(1, "4"); await Deno.stdout.write(b("5")); console.info(6);`,
    ],
  },
  {
    name: "bytes that are not UTF-8",
    runs: [
      `Deno.stdout.writeSync(new Uint8Array([0xef, 0xbb, 0xbf, 0, 0xff, 65, 0xe2, 0x82]));`,
      `console.log("\\ud800");`,
    ],
  },
  {
    name: "piping into stdout",
    runs: [
      `await new Blob(["web\\n"]).stream().pipeTo(Deno.stdout.writable);`,
      `import { Readable } from "node:stream"; Readable.from(["no", "de"]).pipe(process.stdout);`,
    ],
  },
  {
    name: "console formats",
    runs: [
      `console.log("%s %d %o %c!", "a", 1.5, [1], "color: red"); console.table([{ a: 1 }]); console.dir({ a: { b: { c: 1 } } }, { depth: 0 }); console.log();`,
    ],
  },
  {
    name: "no stream is a terminal",
    runs: [
      `console.log(Deno.stdout.isTerminal(), Deno.stdin.isTerminal(), process.stdout.isTTY, process.stdout.columns, process.stdout.fd);`,
    ],
  },
  {
    name: "compression round trip",
    runs: [
      `import z from "node:zlib"; const gz = await new Response(new Blob(["abc"]).stream().pipeThrough(new CompressionStream("gzip"))).bytes(); console.log(String(z.gunzipSync(gz)));`,
    ],
  },
  {
    name: "built-ins appear unmodified",
    runs: [
      `for (const f of [Object.defineProperty, Object.freeze, Reflect.set, Object.getPrototypeOf, JSON.parse]) console.log(f.name, f.length, String(f)); console.log(globalThis === self, Function("return this")() === globalThis);`,
    ],
  },
];
