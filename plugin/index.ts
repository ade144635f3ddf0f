export { pedelecVitePlugin } from "./plugin.ts";
