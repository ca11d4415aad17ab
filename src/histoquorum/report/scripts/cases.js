// Loading one case, as report/viewer/case_files.py wrote it.

const CASES_KEPT = 3; // a decoded core takes 100 MB
const OVERVIEW_SIDE = 1024;
const STALE = "This page is stale: a later run has replaced its results.";
const loaded = new Map();
let decoder = Promise.resolve(); // one picture at a time, so that cases flicked past are skipped
let staleness = null; // "stale", or "unknown" for a page that was sent without its run's folder

const address = (name) => study.inline[name] ?? `${study.folder}/${name}`;
const served = (index, ...path) => ["cases", study.run, index, ...path].join("/");

// What a script of ours hands over, or nothing if it cannot be loaded.
async function contentOf(src) {
  const script = element("script", { src });
  await new Promise((resolve) => {
    script.onload = script.onerror = resolve;
    document.head.append(script);
  });
  script.remove();
  return script.content;
}

async function isStale() {
  if (!staleness) {
    const latest = await contentOf(`${study.current}?${Date.now()}`); // past any cache
    if (latest && latest !== study.run) staleness = "stale";
    else if (!latest && !server) staleness = "unknown";
  }
  if (staleness !== "stale") return false;
  notify("stale", STALE, { Reload: () => location.reload() });
  return true;
}

function loadCase(index) {
  const loading = loaded.get(index) ?? readCase(study.cases[index]);
  loading.catch(() => loaded.delete(index));
  loaded.delete(index);
  loaded.set(index, loading);
  if (loaded.size > CASES_KEPT) loaded.delete(loaded.keys().next().value);
  return loading;
}

async function readCase(entry) {
  const data = await scriptOf(entry);
  const sheets = await Promise.all(data.sheets.map((sheet) => readSheet(sheet, [0, 0, ...data.shape])));
  data.layers = data.sheets.flatMap(({ layers }, i) => layers.map((layer, table) => ({ ...layer, sheet: sheets[i], table })));
  data.sheets = sheets.map((sheet, i) => Object.assign(sheet, { tiles: server && served(entry.index, i) }));
  data.tiles = server && entry.original && served(entry.index, "tissue");
  data.tissue = Boolean(entry.tissue || data.tiles);
  data.pictures = [];
  if (data.tissue) data.layers.unshift({ kind: "tissue", name: "tissue" });
  if (entry.tissue) {
    data.decoding = decoder = decoder
      .then(async () => loaded.has(entry.index) && (data.pictures = await readTissue(entry.tissue)))
      .catch(() => (data.tissue = Boolean(data.tiles)))
      .then(() => (data.decoding = null));
  }
  return data;
}

async function scriptOf(entry) {
  if (!entry.maps && !server) {
    const message = "This page holds only the most uncertain images. To see this one in the viewer, run the command histoquorum review on this folder.";
    throw Object.assign(new Error(message), { picture: entry.overlay });
  }
  const content = await contentOf(entry.maps ? address(entry.maps) : served(entry.index, "script"));
  if (content?.fault) throw new Error(content.fault);
  if (content) return content;
  if (await isStale()) throw new Error(`${STALE} Reload it to see this case.`);
  throw new Error(server ? "The server does not answer." : `${address(entry.maps)} is missing. Keep the folder ${study.folder} beside this page.`);
}

// The picture, after a reduced copy if it is large: browsers shrink a large one slowly.
async function readTissue(name) {
  const image = element("img", { src: address(name) });
  await new Promise((resolve, reject) => Object.assign(image, { onload: resolve, onerror: reject }));
  const pictures = [await createImageBitmap(image)];
  while (Math.max(pictures[0].width, pictures[0].height) > OVERVIEW_SIDE) {
    const [resizeWidth, resizeHeight] = [pictures[0].width, pictures[0].height].map((side) => Math.ceil(side / 2));
    pictures.unshift(await createImageBitmap(pictures[0], { resizeWidth, resizeHeight }));
  }
  return pictures;
}
