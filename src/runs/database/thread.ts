/** The entry point of the thread that `DatabaseClient` starts. A `null` message closes it. */
import { type MessagePort, parentPort, workerData } from "node:worker_threads";
import { type Batch, RunDatabase } from "./database.ts";

const port = parentPort as MessagePort;
const database = new RunDatabase(workerData);

port.on("message", (batch: Batch | null) => {
  if (batch) return port.postMessage(database.executeBatch(batch));
  database.close();
  port.close();
});
