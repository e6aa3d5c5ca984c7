// The served page. It uses only the public API.
"use strict";

const byId = (id) => document.getElementById(id);
const viewer = new Viewer(byId("viewer"), (box, side) => viewOf(image, `box=${box}&side=${side}`));
let image = null; // its id
let uploading = Promise.resolve();
let conversation = [];
let running = null; // an AbortController

async function call(path, options = {}) {
  const key = sessionStorage.getItem("key");
  const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  if (response.status === 401) {
    byId("unlock").hidden = false;
    byId("key").focus();
    throw new Error(key ? "That key is wrong." : "Enter the server's API key.");
  }
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `The server answered ${response.status}.`);
}

// An <img> cannot send the key itself.
async function viewOf(id, query) {
  return URL.createObjectURL(await (await call(`v1/images/${id}?${query}`)).blob());
}

async function* events(path, body, signal) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, signal };
  const response = await call(path, { ...options, body: JSON.stringify({ ...body, stream: true }) });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk; !(chunk = await reader.read()).done;) {
    const lines = (unfinished + chunk.value).split("\n");
    unfinished = lines.pop();
    for (const data of lines.filter((line) => line.startsWith("data: ")).map((line) => line.slice(6))) {
      if (data === "[DONE]") return;
      const event = JSON.parse(data);
      if (event.error?.message) throw new Error(event.error.message);
      if (event.step) showStep(event.step);
      else yield event;
    }
  }
  throw new Error("The connection was lost.");
}

function say(text, failed = false) {
  byId("outcome").textContent = text;
  byId("outcome").className = failed ? "failed" : "";
}

function complain(error) {
  if (error.name !== "AbortError") say(error.message, true);
}

function clear() {
  running?.abort();
  viewer.clearMarks();
  for (const old of byId("steps").querySelectorAll("img")) URL.revokeObjectURL(old.src);
  byId("steps").replaceChildren();
  byId("evidence").replaceChildren();
}

function showButton(box) {
  const button = element("button", "", "Show");
  button.onclick = () => viewer.show(box);
  return button;
}

function showStep(step) {
  const view = stepView(step, (id) => viewOf(id, "side=600").catch(() => ""));
  for (const { kind, box } of (step.marks ?? []).filter((mark) => mark.image === image)) {
    viewer.mark(kind, box);
    view.firstChild.after(showButton(box));
  }
  byId("steps").append(view);
  byId("steps").scrollTop = byId("steps").scrollHeight;
}

async function upload(file) {
  clear();
  say(`Sending ${file.name}…`);
  const { image_id, width, height } = await (await call("v1/images", { method: "POST", body: file })).json();
  const overview = await viewOf(image_id, "side=1600");
  [image, conversation] = [image_id, []];
  viewer.open([width, height], overview);
  byId("about").textContent = `${file.name}, ${width} × ${height}`;
  say("");
  byId("words").focus();
}

async function locate(description, signal) {
  if (!image) throw new Error("Choose an image first.");
  for await (const { box, error } of events("v1/locate", { image, description }, signal)) {
    viewer.frame.querySelectorAll(".box.answer").forEach((mark) => mark.remove()); // a tile's answer may not stand
    if (box) viewer.mark("answer", box);
    if (box) viewer.show(box);
    if (error) throw new Error(`The search failed: ${error}`);
    say(box ? `Found at ${box.join(", ")}` : "Not found");
  }
}

async function ask(text, signal) {
  const shown = image && !conversation.length ? [{ type: "image_url", image_url: { url: image } }] : [];
  const messages = [...conversation, { role: "user", content: [...shown, { type: "text", text }] }];
  for await (const { answer, evidence, stop } of events("v1/chat/completions", { messages }, signal)) {
    if (!evidence) continue;
    say(answer ?? `No answer (${stop})`);
    if (answer) conversation = [...messages, { role: "assistant", content: answer }];
    for (const { source, page, image_id, box, cited } of evidence) {
      const line = sourceView(image_id === image ? "your image" : page ?? source);
      line.prepend(cited ? "Cited: " : "Seen: ");
      if (box && image_id === image) line.append(showButton(box));
      byId("evidence").append(line);
    }
  }
}

byId("request").onsubmit = async (event) => {
  event.preventDefault();
  await uploading;
  clear();
  const own = (running = new AbortController());
  byId("stop").hidden = false;
  say("Looking…");
  await (event.submitter?.value === "ask" ? ask : locate)(byId("words").value, own.signal).catch(complain);
  if (running === own) byId("stop").hidden = true;
};
byId("stop").onclick = () => {
  running.abort();
  say("Stopped");
  byId("words").focus();
};
byId("unlock").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("key", byId("key").value.trim());
  byId("unlock").hidden = true;
  call("v1/models").then(() => say(""), complain);
};

function take([file]) {
  if (file) uploading = uploading.then(() => upload(file)).catch(complain);
}
byId("file").onchange = ({ target }) => {
  take(target.files);
  target.value = ""; // so that the same file can be chosen again
};
document.onpaste = (event) => take(event.clipboardData.files);
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  take(event.dataTransfer.files);
};
byId("in").onclick = () => viewer.zoom(1.5);
byId("out").onclick = () => viewer.zoom(1 / 1.5);
byId("all").onclick = () => viewer.showAll();
call("v1/models").catch(complain);
