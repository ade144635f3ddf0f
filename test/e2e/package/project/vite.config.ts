import { pedelecVitePlugin } from "pedelec-runtime/vite";
import { defineConfig } from "vite";

export default defineConfig({ plugins: [pedelecVitePlugin()] });
