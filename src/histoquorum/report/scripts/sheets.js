// Sheets of maps, as report/viewer/sheets.py wrote them.

const IDENTITY = Uint8Array.from({ length: 256 }, (_, value) => value);

// `box` is the top, left, height and width of the part of the image that the sheet covers.
async function readSheet({ packed, runCount, layerCount, grid }, box) {
  const text = atob(packed);
  const deflated = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) deflated[i] = text.charCodeAt(i);
  const stream = new Blob([deflated]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  if (runCount === undefined) return { grid, box, cells: bytes, tables: [IDENTITY] };

  const step = 2 * runCount;
  const number = (i) =>
    (bytes[i] | (bytes[step + i] << 8) | (bytes[2 * step + i] << 16) | (bytes[3 * step + i] << 24)) >>> 0;
  const [ends, rows] = [new Float64Array(runCount), new Uint32Array(runCount)];
  for (let run = 0, end = 0; run < runCount; run++) {
    ends[run] = end += number(run);
    rows[run] = number(runCount + run);
  }
  const rowCount = (bytes.length - 4 * step) / layerCount;
  const tables = Array.from({ length: layerCount }, (_, i) => bytes.subarray(4 * step + i * rowCount, 4 * step + (i + 1) * rowCount));
  return { grid, box, ends, rows, tables };
}

// The run that holds a cell of the grid, counted in reading order.
function runAt({ ends }, cell) {
  let [low, high] = [0, ends.length - 1];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (ends[middle] > cell) high = middle;
    else low = middle + 1;
  }
  return low;
}

// Write into `found` the sheet's row, plus `offset`, at each crossing that it covers.
function fillRows(found, sheet, ys, xs, offset) {
  const { grid: [height, width], box: [top, left, tall, wide], cells, ends, rows } = sheet;
  const columns = Int32Array.from(xs, (x) => Math.floor(((x - left) * width) / wide));
  const first = columns.findIndex((column) => column >= 0);
  if (first < 0 || columns[first] >= width) return;
  ys.forEach((y, j) => {
    const line = Math.floor(((y - top) * height) / tall);
    if (line < 0 || line >= height) return;
    const [start, target] = [line * width, j * columns.length];
    let run = cells ? 0 : runAt(sheet, start + columns[first]);
    for (let i = first; i < columns.length && columns[i] < width; i++) {
      if (!cells) while (ends[run] <= start + columns[i]) run++;
      found[target + i] = offset + (cells ? cells[start + columns[i]] : rows[run]);
    }
  });
}

// What a pile of sheets has at each crossing of ascending image coordinates; later ones lie on top.
// Each crossing gets a row, or -1 outside the image, and `table` gives a layer's value for each row.
function lookUp(sheets, ys, xs) {
  const rows = new Int32Array(ys.length * xs.length).fill(-1);
  const offsets = [0];
  for (const sheet of sheets) {
    fillRows(rows, sheet, ys, xs, offsets.at(-1));
    offsets.push(offsets.at(-1) + sheet.tables[0].length);
  }
  const table = (layer) => {
    if (sheets.length === 1) return sheets[0].tables[layer];
    const joined = new Uint8Array(offsets.at(-1));
    sheets.forEach((sheet, i) => joined.set(sheet.tables[layer], offsets[i]));
    return joined;
  };
  return { rows, table };
}

// The values that a layer has anywhere.
function valuesIn(sheet, layer) {
  const [bytes, seen] = [sheet.cells ?? sheet.tables[layer], new Uint8Array(256)];
  for (let i = 0; i < bytes.length; i++) seen[bytes[i]] = 1;
  return [...IDENTITY].filter((value) => seen[value]);
}
