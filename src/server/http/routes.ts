import { FILE_ROUTES } from "./files.ts";
import { MONITORING_ROUTES } from "./monitoring.ts";
import type { Route } from "./route.ts";
import { RUN_ROUTES } from "./runs.ts";
import { STORED_RUN_ROUTES } from "./stored-runs.ts";

/** Every route that needs a token. */
export const ROUTES: readonly Route[] = [...RUN_ROUTES, ...STORED_RUN_ROUTES, ...FILE_ROUTES, ...MONITORING_ROUTES];
