import { type Case, COUNTER_FILES } from "../case.ts";

export const workers: Case[] = [
  {
    name: "web worker",
    files: { "w.ts": "self.onmessage = (e: MessageEvent) => { self.postMessage(e.data * 2); self.close(); };" },
    runs: [
      `const w = new Worker(new URL("./w.ts", import.meta.url), { type: "module" }); w.onmessage = (e) => console.log(e.data); w.postMessage(21);`,
    ],
  },
  {
    name: "worker from a data: URL",
    runs: [
      `new Worker("data:text/javascript,postMessage(self.name); close();", { type: "module", name: "w" }).onmessage = (e) => console.log(e.data);`,
    ],
  },
  {
    name: "worker that imports and prints",
    files: { ...COUNTER_FILES, "w.ts": "import { next } from './counter.ts'; console.log(next()); close();" },
    runs: Array(2).fill(`new Worker(import.meta.resolve("./w.ts"), { type: "module" });`),
  },
  {
    name: "worker that throws",
    stderrPattern: /^error: Uncaught \(in worker ""\) \(in promise\) Error: w\nthrow new Error/,
    files: { "w.ts": "throw new Error('w');" },
    runs: [
      `new Worker(import.meta.resolve("./w.ts"), { type: "module" });`,
      `new Worker(import.meta.resolve("./w.ts"), { type: "module" }).onerror = (e) => { e.preventDefault(); console.log(e.message); };`,
    ],
  },
  {
    name: "worker with shared memory, then terminated",
    files: { "w.ts": "onmessage = (e) => { e.data[0] = 9; postMessage(0); };" },
    runs: [
      `const a = new Int32Array(new SharedArrayBuffer(4)); const w = new Worker(import.meta.resolve("./w.ts"), { type: "module" }); w.onmessage = () => { console.log(a[0]); w.terminate(); }; w.postMessage(a);`,
    ],
  },
  {
    name: "worker thread with workerData",
    files: {
      "w.mjs": "import { parentPort, workerData } from 'node:worker_threads'; parentPort.postMessage(workerData + 1);",
    },
    runs: [
      `import { Worker } from "node:worker_threads"; new Worker("./w.mjs", { workerData: 1 }).on("message", console.log);`,
    ],
  },
];
