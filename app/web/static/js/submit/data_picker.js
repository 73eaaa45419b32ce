// The data file. It is uploaded once, and each check of the rules refers to that upload.

import { postJson, retryWhilePreparing, sendRequest } from "../api.js";
import { createHiddenText, h, setChildren } from "../dom.js";
import { formatSize } from "../format.js";
import { createFileInput, enableFileDrop, requireUnmodified } from "./file_picker.js";

export function createDataPicker(signal, onchange) {
  const input = createFileInput(setFile, { id: "data", class: "visually-hidden" });
  const prompt = h("strong", "Drop a file here, or choose one");
  const hint = h("small", "CSV, Excel, Parquet, JSON, SAS, Stata or SPSS");
  const progressBar = h("progress", { hidden: true, max: 1, "aria-label": "Sending the file" });
  const dropZone = h("label.drop", { for: "data" }, createHiddenText("Data file: "), prompt, hint);
  let [file, uploadId, uploadController] = [null, null, new AbortController()];

  function setFile(value) {
    deleteUpload();
    file = value;
    setChildren(prompt, `${file.name} (${formatSize(file.size)})`);
    setChildren(hint, "Drop or choose a file to replace it");
    onchange();
  }

  function deleteUpload() {
    uploadController.abort();
    uploadController = new AbortController();
    // A failure is harmless, since uploads expire.
    if (uploadId) sendRequest("DELETE", `uploads/${uploadId}`, { keepalive: true, renew: false }).catch(() => {});
    uploadId = null;
  }

  async function uploadFile(uploadSignal) {
    const body = new FormData();
    body.append("data", file);
    await requireUnmodified(file);
    const onprogress = (fraction) => Object.assign(progressBar, { hidden: false, value: fraction });
    try {
      uploadId = (await sendRequest("POST", "uploads", { body, onprogress, signal: uploadSignal })).id;
    } finally {
      progressBar.hidden = true;
    }
  }

  async function checkUpload(form, countAll) {
    const [isNewUpload, uploadSignal] = [!uploadId, uploadController.signal];
    if (isNewUpload) await uploadFile(uploadSignal);
    try {
      return await retryWhilePreparing(() =>
        postJson(`uploads/${uploadId}/check?whole=${countAll}`, form, uploadSignal),
      );
    } catch (error) {
      if (isNewUpload || error.status !== 404) throw error;
      uploadId = null; // The upload has expired.
      return checkUpload(form, countAll);
    }
  }

  enableFileDrop(dropZone, setFile);
  signal.addEventListener("abort", deleteUpload);
  addEventListener("pagehide", deleteUpload, { signal });
  return { node: h("div", input, dropZone, progressBar), getFile: () => file, checkUpload };
}
