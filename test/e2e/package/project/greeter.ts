import { defineRuntimeModule } from "pedelec-runtime";

export const greeter = defineRuntimeModule({
  name: "greeter",
  entry: "./greet.ts",
  description: "Greets.",
  usage: "greet(name)",
});
