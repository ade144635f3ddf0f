import { describeCases } from "./compare.ts";
import { generateLeaks } from "./generate.ts";

// For a wider search: FIDELITY_SEED=7 FIDELITY_CASES=1000 npm run test:unit -- generated
const seed = Number(process.env.FIDELITY_SEED ?? 1);
const caseCount = Number(process.env.FIDELITY_CASES ?? 60);

describeCases("a run starts fresh", { [`generated from seed ${seed}`]: generateLeaks(seed, caseCount) });
