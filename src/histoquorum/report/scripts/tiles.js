// Tiles of tissue and of maps from `review`, for where the page's own files have too little detail.

const TILE = 512;
const TILES_KEPT = 200;
const REQUESTS = 3; // few at once, so that a view that was zoomed past costs little
const COARSER_LEVELS = 4; // that stand in while a tile is on its way
const RETRY_MS = 3000;

class Tiles {
  held = new Map(); // by address, the last used last
  failed = new Map();
  loading = new Set();
  wanted = [];

  constructor(onchange) {
    this.onchange = onchange;
  }

  get busy() {
    return this.wanted.length > 0;
  }

  // Before each drawing, which then asks for all that it lacks.
  begin() {
    this.wanted = [];
    this.fault = null;
  }

  // The tiles to draw over a part of the image, coarsest first. `part` is its top, left, bottom and right.
  cover(source, level, part, shape, read) {
    const found = [];
    for (let own = level + COARSER_LEVELS; own >= level; own--) {
      const side = TILE * 2 ** own;
      const [rows, columns] = [0, 1].map((axis) => {
        const [first, last] = [Math.max(part[axis], 0), Math.min(part[axis + 2], shape[axis] - 1)].map((at) => Math.floor(at / side));
        return Array.from({ length: Math.max(last - first + 1, 0) }, (_, i) => first + i);
      });
      for (const [row, column] of rows.flatMap((row) => columns.map((column) => [row, column]))) {
        const url = [source, own, row, column].join("/");
        const tile = this.held.get(url);
        if (tile) {
          found.push(tile);
          this.held.delete(url);
          this.held.set(url, tile);
        } else if (own === level) this.want(url, (response) => read(response, row * side, column * side, 2 ** own));
      }
    }
    return found;
  }

  want(url, read) {
    if (this.failed.has(url)) this.fault = this.failed.get(url);
    else this.wanted.push([url, read]);
    if (!this.fault && this.loading.size < REQUESTS && !this.loading.has(url)) this.load(url, read);
  }

  async load(url, read) {
    this.loading.add(url);
    try {
      this.held.set(url, await read(await ask(url)));
      if (this.held.size > TILES_KEPT) this.held.delete(this.held.keys().next().value);
    } catch (error) {
      this.failed.set(url, error.message);
      setTimeout(() => this.failed.delete(url), RETRY_MS);
    }
    this.loading.delete(url);
    const next = this.wanted.find(([url]) => !this.held.has(url) && !this.failed.has(url) && !this.loading.has(url));
    if (next) this.load(...next);
    // Drawing takes as long as several tiles, so it waits for the last.
    if (!this.loading.size) this.onchange();
  }
}

// The server's answer. A refusal is thrown, with its reason and status.
async function ask(url, options) {
  const response = await fetch(url, options).catch(() => null);
  if (!response || response.status === 403) throw new Error("The server has stopped. Start histoquorum review again, and open its new address.");
  if (response.ok) return response;
  throw Object.assign(new Error(await response.text()), { status: response.status });
}

async function readTissueTile(response, top, left, step) {
  const picture = await createImageBitmap(await response.blob());
  return { picture, box: [top, left, picture.height * step, picture.width * step] };
}

async function readMapTile(response, top, left, step) {
  const content = await response.json();
  return readSheet(content, [top, left, ...content.grid.map((side) => side * step)]);
}
