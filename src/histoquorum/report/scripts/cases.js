// Loading one case, as report/case_files.py wrote it.

const ABSTAIN = 255;
const CASES_KEPT = 3; // a decoded core takes 100 MB
const OVERVIEW_SIDE = 1024;
const loaded = new Map();
let decoder = Promise.resolve(); // one picture at a time, so that cases flicked past are skipped

const address = (name) => study.inline[name] ?? `${study.folder}/${name}`;

function loadCase(index) {
  const loading = loaded.get(index) ?? readCase(index);
  loaded.delete(index);
  loaded.set(index, loading);
  if (loaded.size > CASES_KEPT) loaded.delete(loaded.keys().next().value);
  return loading;
}

async function readCase(index) {
  const script = element("script", { src: address(`${index}.js`) });
  await new Promise((resolve) => {
    script.onload = script.onerror = resolve;
    document.head.append(script);
  });
  script.remove();
  if (!script.content) {
    loaded.delete(index);
    throw new Error(`${address(`${index}.js`)} is missing. Keep the folder ${study.folder} beside this page.`);
  }
  const { packed, runCount, rowCount, ...data } = script.content;
  const deflated = new Blob([Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0))]);
  const stream = deflated.stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());

  const step = 2 * runCount;
  const number = (i) =>
    bytes[i] | (bytes[step + i] << 8) | (bytes[2 * step + i] << 16) | (bytes[3 * step + i] << 24);
  data.ends = new Uint32Array(runCount);
  data.rows = new Uint32Array(runCount);
  for (let run = 0, end = 0; run < runCount; run++) {
    data.ends[run] = end += number(run);
    data.rows[run] = number(runCount + run);
  }
  data.layers.forEach((layer, i) => {
    layer.values = bytes.subarray(4 * step + i * rowCount, 4 * step + (i + 1) * rowCount);
  });
  data.pictures = [];
  if (data.tissue) {
    data.layers.unshift({ kind: "tissue", name: "tissue" });
    data.decoding = decoder = decoder
      .then(async () => loaded.has(index) && (data.pictures = await readTissue(index)))
      .catch(() => (data.tissue = false));
  }
  return data;
}

// The picture, after a reduced copy if it is large: browsers shrink a large one slowly.
async function readTissue(index) {
  const image = element("img", { src: address(`${index}.jpg`) });
  await new Promise((resolve, reject) => Object.assign(image, { onload: resolve, onerror: reject }));
  const pictures = [await createImageBitmap(image)];
  while (Math.max(pictures[0].width, pictures[0].height) > OVERVIEW_SIDE) {
    const [resizeWidth, resizeHeight] = [pictures[0].width, pictures[0].height].map((side) => Math.ceil(side / 2));
    pictures.unshift(await createImageBitmap(pictures[0], { resizeWidth, resizeHeight }));
  }
  return pictures;
}

// The run that holds a cell of the grid, counted in reading order.
function runAt(data, cell) {
  let [low, high] = [0, data.ends.length - 1];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (data.ends[middle] > cell) high = middle;
    else low = middle + 1;
  }
  return low;
}

// The table row at each crossing of image coordinates, both ascending; -1 outside the image.
function rowsAt(data, ys, xs) {
  const [height, width] = data.grid;
  const columns = Int32Array.from(xs, (x) => Math.floor((x * width) / data.shape[1]));
  const found = new Int32Array(ys.length * xs.length).fill(-1);
  ys.forEach((y, j) => {
    const line = Math.floor((y * height) / data.shape[0]);
    if (line < 0 || line >= height) return;
    let run = runAt(data, line * width + Math.max(columns[0], 0));
    for (let i = 0; i < columns.length && columns[i] < width; i++) {
      if (columns[i] < 0) continue;
      while (data.ends[run] <= line * width + columns[i]) run++;
      found[j * columns.length + i] = data.rows[run];
    }
  });
  return found;
}
