import { errorReports } from "./cases/error-reports.ts";
import { errors } from "./cases/errors.ts";
import { eventLoop } from "./cases/event-loop.ts";
import { exiting } from "./cases/exiting.ts";
import { imports } from "./cases/imports.ts";
import { loader } from "./cases/loader.ts";
import { modifiedBuiltins } from "./cases/modified-builtins.ts";
import { streams } from "./cases/streams.ts";
import { syntax } from "./cases/syntax.ts";
import { workers } from "./cases/workers.ts";
import { describeCases } from "./compare.ts";

describeCases("a run behaves as in Deno", {
  syntax,
  imports,
  loader,
  modifiedBuiltins,
  errors,
  errorReports,
  eventLoop,
  exiting,
  streams,
  workers,
});
