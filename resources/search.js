// The search page. Names and queries go into it only as text. Paths are relative, so a proxy may add a prefix.
const PAGE = 48;
const MOST = 1000;
const $ = (id) => document.getElementById(id);

let pictures = []; // Those in the query: {term, name, subtracted}. A term is a data: URI or an {id}.
let shown = PAGE;
let running = new AbortController();
let isIndexing = false;

async function call(path, options = {}) {
  const key = sessionStorage.getItem("key");
  const response = await fetch(path, { ...options, headers: key ? { Authorization: `Bearer ${key}` } : {} });
  if (response.ok) return response;
  if (response.status === 401) {
    $("unlock").hidden = false;
    $("key").focus();
  }
  throw new Error((await response.json()).error.message);
}

function say(text, isError = false) {
  $("status").textContent = text;
  $("status").classList.toggle("error", isError);
}

// An img cannot send the key, so the picture is fetched.
async function show(img, id, signal) {
  try {
    img.src = URL.createObjectURL(await (await call(`v1/thumbnails/${id}`, { signal })).blob());
    img.onload = () => URL.revokeObjectURL(img.src);
  } catch (error) {
    if (error.name !== "AbortError") img.title = error.message;
  }
}

const inSight = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      inSight.unobserve(target);
      show(target, target.dataset.id, running.signal);
    }
  },
  { rootMargin: "400px" },
);

function resultOf({ id, image, score }) {
  const item = $("result").content.cloneNode(true);
  const [img, name] = [item.querySelector("img"), item.querySelector(".name")];
  img.alt = name.title = image;
  img.dataset.id = id;
  inSight.observe(img);
  name.textContent = image.split("/").pop();
  item.querySelector(".score").textContent = score.toFixed(3);
  item.querySelector(".like").onclick = () => {
    $("search").reset();
    setPictures([{ term: { id }, name: image }]);
  };
  item.querySelector(".unlike").onclick = () => setPictures([...pictures, { term: { id }, name: image, subtracted: true }]);
  return item;
}

function chipOf(picture) {
  const item = $("term").content.cloneNode(true);
  const [button, img] = [item.querySelector("button"), item.querySelector("img")];
  item.querySelector(".sign").textContent = picture.subtracted ? "Less like" : "Like";
  button.ariaLabel = button.title = `Remove ${picture.name} from the query`;
  button.onclick = () => setPictures(pictures.filter((other) => other !== picture));
  if (picture.term.id) show(img, picture.term.id);
  else img.src = picture.term;
  return item;
}

// The button that had the focus is gone, so the focus goes to the query.
function setPictures(chosen) {
  pictures = chosen;
  $("terms").replaceChildren(...pictures.map(chipOf));
  ($("terms").lastElementChild?.firstElementChild ?? $("text")).focus();
  search();
}

function termsOf(box, subtracted) {
  const texts = box.value.trim() ? [box.value] : [];
  return [...texts, ...pictures.filter((picture) => !picture.subtracted === !subtracted).map((picture) => picture.term)];
}

async function search(count = PAGE) {
  running.abort();
  running = new AbortController();
  const request = { query: termsOf($("text"), false), subtract: termsOf($("without"), true), top: count };
  const firstNew = count > PAGE ? shown : null;
  let hits = [];
  try {
    say(request.query.length ? "Searching…" : "Describe a picture, or drop one here.");
    if (request.query.length) {
      const response = await call("v1/search", { method: "POST", body: JSON.stringify(request), signal: running.signal });
      const { data, complete } = await response.json();
      hits = data;
      say(`The best ${hits.length}${complete ? "" : " among the pictures indexed so far"}`);
    }
  } catch (error) {
    if (error.name === "AbortError") return;
    say(error.message, true);
  }
  shown = count;
  inSight.disconnect();
  $("results").replaceChildren(...hits.map(resultOf));
  $("more").hidden = hits.length < shown || shown === MOST;
  $("results").children[firstNew]?.querySelector("button").focus();
}

function asDataUri(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ term: reader.result, name: file.name });
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

async function addFiles(files) {
  try {
    if (files.length) setPictures([...pictures, ...(await Promise.all([...files].map(asDataUri)))]);
  } catch (error) {
    say(error.message, true);
  }
}

async function followIndexing() {
  try {
    const { state, images, done, total, unreadable } = await (await call("v1/index")).json();
    const [bar, note] = $("indexing").children;
    $("indexing").hidden = false;
    bar.hidden = state !== "indexing";
    if (total) Object.assign(bar, { max: total, value: done });
    const count = (number) => number.toLocaleString("en");
    note.textContent = {
      indexing: `Indexing: ${count(done)}${total ? ` of ${count(total)}` : ""} pictures`,
      ready: `${count(images)} pictures${unreadable ? `, and ${count(unreadable)} that cannot be read` : ""}`,
      failed: `Indexing failed after ${count(images)} pictures. The server's log says why.`,
    }[state];
    if (isIndexing && state !== "indexing") search();
    isIndexing = state === "indexing";
    if (isIndexing) setTimeout(followIndexing, 500);
  } catch (error) {
    say(error.message, true);
  }
}

function handle(target, type, handler) {
  target.addEventListener(type, (event) => {
    event.preventDefault();
    handler(event);
  });
}

handle($("search"), "submit", () => search());
handle($("more"), "click", () => search(Math.min(shown + PAGE, MOST)));
handle($("choose"), "click", () => $("file").click());
handle($("file"), "change", () => addFiles($("file").files).then(() => ($("file").value = "")));
handle(document, "dragover", () => document.body.classList.add("dropping"));
handle(document, "dragleave", () => document.body.classList.remove("dropping"));
handle(document, "drop", (event) => {
  document.body.classList.remove("dropping");
  addFiles(event.dataTransfer.files);
});
document.addEventListener("paste", (event) => addFiles(event.clipboardData.files));
handle($("unlock"), "submit", () => {
  sessionStorage.setItem("key", $("key").value.trim());
  $("unlock").hidden = true;
  $("text").focus();
  search();
  followIndexing();
});

search();
followIndexing();
