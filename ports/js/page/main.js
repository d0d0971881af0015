import { startFile } from "./file.js";
import { startPointer } from "./pointer.js";

for (const slider of document.querySelectorAll("input[type=range]")) {
  const show = () => (slider.nextElementSibling.value = slider.value);
  slider.addEventListener("input", show);
  show();
}
startFile();
await startPointer();
