import { pedelecVitePlugin } from "pedelec-runtime/vite";
import { defineConfig } from "vite";

export default defineConfig({
  plugins: [pedelecVitePlugin()],
  // The service allows only this origin, so Vite must fail instead of using another port.
  server: { port: 5173, strictPort: true },
  preview: { port: 5173, strictPort: true },
});
