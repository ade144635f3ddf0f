import { PedelecError } from "pedelec-runtime";
import { exportRides } from "./export.ts";

const form = document.querySelector("form") as HTMLFormElement;
const button = document.querySelector("button") as HTMLButtonElement;
const output = document.querySelector("output") as HTMLOutputElement;
const getFieldValue = (id: string): string => (document.getElementById(id) as HTMLInputElement).value.trim();

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  button.disabled = true;
  output.value = "Exporting…";
  try {
    const { rides, file } = await exportRides(getFieldValue("url"), getFieldValue("token"));
    downloadFile(file);
    output.value = `Exported ${rides} rides to ${file.name}`;
  } catch (error) {
    output.value = error instanceof PedelecError ? `${error.code}: ${error.message}` : String(error);
  } finally {
    button.disabled = false;
  }
});

function downloadFile(file: File): void {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(file);
  link.download = file.name;
  link.click();
  URL.revokeObjectURL(link.href);
}
