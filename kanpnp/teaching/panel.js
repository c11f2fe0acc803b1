// The front end of panel.py. It sends requests, and the kernel only replies.
// File names are user input, so they are inserted with textContent and never as HTML.

const PANEL_HTML = `
  <div class="controls">
    <div class="photo"><img alt="Your photo"><div class="square"></div></div>
    <div class="choices">
      <b class="name"></b>
      <p><button class="upload">Upload a photo</button><input type="file" hidden></p>
      <p><select aria-label="Task"></select> <select aria-label="Prior"></select></p>
      <p>
        <button class="part">Restore the square</button>
        <button class="whole">Restore the whole photo</button>
        <button class="stop">Stop</button>
      </p>
      <p class="hint">Click the photo to move the square.</p>
      <p role="status"></p>
      <p role="alert"></p>
    </div>
  </div>
  <div class="results"></div>`;
const RESULT_HTML = `
  <p><a></a> <span class="size"></span></p>
  <p class="notes"></p>
  <div class="pair">
    <div class="pane"><img alt="Before" draggable="false"><span>Before</span></div>
    <div class="pane"><img alt="After" draggable="false"><span>After</span></div>
  </div>
  <label>Zoom <input type="range" min="0" step="any"></label> Click or drag to look elsewhere.`;
const PANE_WIDTH = 450; // CSS pixels, approximately
const POLL_INTERVAL_MS = 400;
const TIMEOUT_MS = 10_000; // without a reply, before the message below is shown
const TIMEOUT_MESSAGE = "Waiting for the kernel. If it was restarted, run this cell again.";

const clamp = (value, max) => Math.max(0, Math.min(value, max));
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

function createDiv(className, html) {
  return Object.assign(document.createElement("div"), { className, innerHTML: html });
}

/** Return the pointer's [x, y] relative to `box`, each in [0, 1]. */
function getPointerPosition(event, box) {
  const { left, top, width, height } = box.getBoundingClientRect();
  return [clamp((event.clientX - left) / width, 1), clamp((event.clientY - top) / height, 1)];
}

/** Calls PanelBackend. Files are sent in base64 chunks, which every front end supports. */
class BackendClient {
  urls = [];

  constructor(model, onTimeout) {
    Object.assign(this, { model, onTimeout });
  }

  call(method, ...args) {
    const id = Math.random().toString(36); // other views of this widget get the same replies
    const timer = setTimeout(() => this.onTimeout(true), TIMEOUT_MS);
    return new Promise((resolve, reject) => {
      const onReply = (reply) => {
        if (reply.id !== id) return;
        this.model.off("msg:custom", onReply);
        clearTimeout(timer);
        this.onTimeout(false);
        if ("error" in reply) reject(new Error(reply.error));
        else resolve(reply.value);
      };
      this.model.on("msg:custom", onReply);
      this.model.send({ id, method, args });
    });
  }

  async upload(blob, onProgress) {
    const { chunkBytes } = this.model.get("settings");
    const file = await this.call("allocate_file", blob.name);
    let offset = 0;
    do {
      onProgress(offset / (blob.size || 1));
      const bytes = new Uint8Array(await blob.slice(offset, (offset += chunkBytes)).arrayBuffer());
      const text = Array.from(bytes, (byte) => String.fromCharCode(byte)).join("");
      await this.call("append_chunk", file, btoa(text));
    } while (offset < blob.size);
    await this.call("select_photo", file, blob.name);
  }

  /** Download `file` and return its object URL, which stays valid after the kernel stops. */
  async fetch(file) {
    const chunks = [];
    for (let offset = 0, text; (text = atob(await this.call("read_chunk", file, offset))); ) {
      chunks.push(new Uint8Array(text.length).map((_, index) => text.charCodeAt(index)));
      offset += text.length;
    }
    const type = file.endsWith(".png") ? "image/png" : "image/tiff";
    this.urls.push(URL.createObjectURL(new Blob(chunks, { type })));
    return this.urls.at(-1);
  }
}

/** Return a card with the download link, and the same region of the input and the output. */
async function createResultCard(result, kernel) {
  const card = createDiv("result", RESULT_HTML);
  const find = (selector) => card.querySelector(selector);
  const { name, width, height, size, file, before, after } = result;
  const href = await kernel.fetch(file);
  Object.assign(find("a"), { href, download: name, textContent: `Download ${name}` });
  const fileSize = size < 1e6 ? `${Math.ceil(size / 1e3)} kB` : `${(size / 1e6).toFixed(1)} MB`;
  find(".size").textContent = `${width} x ${height} pixels, ${fileSize}`;
  find(".notes").textContent = result.notes.join(" ");
  find("[alt=Before]").src = await kernel.fetch(before);
  find("[alt=After]").src = after === file ? href : await kernel.fetch(after);

  // The slider is log2(zoom), and starts at about one screen pixel per image pixel.
  const slider = find("input");
  const nativeZoom = Math.max(Math.log2(Math.max(width, height) / PANE_WIDTH), 0);
  slider.max = nativeZoom + 3;
  slider.value = nativeZoom;
  slider.oninput = () => card.style.setProperty("--zoom", 2 ** slider.value);
  slider.oninput();
  card.style.setProperty("--aspect-ratio", width / height);
  for (const pane of card.querySelectorAll(".pane")) {
    pane.onpointerdown = pane.onpointermove = (event) => {
      const [x, y] = getPointerPosition(event, pane);
      if (event.buttons) card.style.setProperty("--centre", `${100 * x}% ${100 * y}%`);
    };
  }
  return card;
}

function render({ model, el }) {
  const { tasks, priors, cropSize } = model.get("settings");
  const panel = el.appendChild(createDiv("kanpnp-panel", PANEL_HTML));
  const find = (selector) => panel.querySelector(selector);
  const [task, prior] = panel.querySelectorAll("select");
  task.append(...tasks.map((name) => new Option(name)));
  prior.append(...priors.map((name) => new Option(name)));
  const status = find("[role=status]");
  const alert = find("[role=alert]");
  const kernel = new BackendClient(model, (timedOut) => {
    if (timedOut) alert.textContent = TIMEOUT_MESSAGE;
    else if (alert.textContent === TIMEOUT_MESSAGE) alert.textContent = "";
  });
  let photo, cropOrigin; // the current photo, and the [top, left] of its crop

  function moveCrop(x, y) {
    const toOffset = (fraction, length) =>
      clamp(Math.round(fraction * length - cropSize / 2), length - cropSize);
    const toPercent = (pixels, length) => `${Math.min((100 * pixels) / length, 100)}%`;
    cropOrigin = [toOffset(y, photo.height), toOffset(x, photo.width)];
    Object.assign(find(".square").style, {
      top: toPercent(cropOrigin[0], photo.height),
      left: toPercent(cropOrigin[1], photo.width),
      height: toPercent(cropSize, photo.height),
      width: toPercent(cropSize, photo.width),
    });
  }

  /** Render the back end's state, and return whether a job is running. */
  async function syncState() {
    const state = await kernel.call("get_state");
    if (state.photo.file !== photo?.file) {
      find(".photo img").src = await kernel.fetch(state.photo.thumbnail);
      photo = state.photo;
      find(".name").textContent = `${photo.name}, ${photo.width} x ${photo.height} pixels`;
      panel.classList.toggle("large", Math.max(photo.width, photo.height) > cropSize);
      moveCrop(0.5, 0.5);
    }
    find(".stop").disabled = !state.busy;
    for (const result of state.results.slice(find(".results").childElementCount)) {
      status.textContent = `Fetching ${result.name}`;
      find(".results").prepend(await createResultCard(result, kernel));
    }
    status.textContent = state.status;
    return state.busy;
  }

  /** Run `action`, with the buttons disabled until it and any job have finished or failed. */
  async function runAction(action) {
    const buttons = panel.querySelectorAll(".upload, .part, .whole");
    const showError = (error) => (alert.textContent = error.message);
    for (const button of panel.querySelectorAll("button")) button.disabled = true;
    alert.textContent = "";
    await action().catch(showError);
    try {
      while (await syncState()) await sleep(POLL_INTERVAL_MS);
    } catch (error) {
      showError(error);
    }
    for (const button of buttons) button.disabled = false;
  }

  const fileInput = find("[type=file]");
  fileInput.onchange = () => {
    const [blob] = fileInput.files;
    fileInput.value = ""; // otherwise selecting the same file again fires no event
    const showProgress = (fraction) =>
      (status.textContent = `Uploading, ${Math.round(100 * fraction)}%`);
    if (blob) runAction(() => kernel.upload(blob, showProgress));
  };
  const restore = (origin) =>
    runAction(() => kernel.call("start_job", photo.file, task.value, prior.value, origin));
  find(".upload").onclick = () => fileInput.click();
  find(".photo").onclick = (event) => moveCrop(...getPointerPosition(event, find(".photo")));
  find(".part").onclick = () => restore(cropOrigin);
  find(".whole").onclick = () => restore(null);
  find(".stop").onclick = () => kernel.call("stop_job");
  runAction(async () => {});
  return () => kernel.urls.forEach((url) => URL.revokeObjectURL(url));
}

export default { render };
