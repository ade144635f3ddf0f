import { leakedGlobals } from "./cases/leaked-globals.ts";
import { leakedHandles } from "./cases/leaked-handles.ts";
import { leakedListeners } from "./cases/leaked-listeners.ts";
import { leakedModules } from "./cases/leaked-modules.ts";
import { leakedRuntimeState } from "./cases/leaked-runtime-state.ts";
import { leakedSubsystems } from "./cases/leaked-subsystems.ts";
import { leakedWork } from "./cases/leaked-work.ts";
import { describeCases } from "./compare.ts";

describeCases("a run starts fresh", {
  leakedGlobals,
  leakedRuntimeState,
  leakedListeners,
  leakedWork,
  leakedHandles,
  leakedModules,
  leakedSubsystems,
});
