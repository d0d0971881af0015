// Loads one model: its build of the core, and its weights. They are gzipped bytes in a module, so
// that Node, browsers, workers and bundlers all load them in the same way.
const MODELS = { micro: () => import("../dist/micro.js"), v4: () => import("../dist/v4.js") };
const engines = new Map();

async function unpack(text) {
  const packed = new Blob([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))]);
  const stream = packed.stream().pipeThrough(new DecompressionStream("gzip"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

class Engine {
  constructor(calls, counts, planes) {
    this.calls = calls;
    // The first bytes of all the floats come first, and so on, since that compresses better.
    const total = planes.length / 4;
    let values = this.store(planes.map((_, n) => planes[(n % 4) * total + (n >> 2)]));
    const table = Object.entries(counts).flatMap(([name, count]) => {
      const parameter = [this.store(new TextEncoder().encode(`${name}\0`)), count, values];
      values += 4 * count;
      return parameter; // An ffm_parameter.
    });
    this.weights = this.store(new Uint8Array(Uint32Array.from(table).buffer));
    this.count = table.length / 3;
  }

  // A view lasts only until the next allocation, which may grow the memory.
  view(Type, address, length) {
    return new Type(this.calls.memory.buffer, address >>> 0, length);
  }

  store(bytes) {
    const address = this.calls.allocate(bytes.length);
    if (!address) throw new RangeError("WebAssembly's memory ran out.");
    this.view(Uint8Array, address, bytes.length).set(bytes);
    return address;
  }

  check(status) {
    if (!status) return;
    const text = this.view(Uint8Array, this.calls.explain(status));
    throw new Error(new TextDecoder().decode(text.subarray(0, text.indexOf(0))));
  }
}

async function load(model) {
  const { program, counts, planes } = await MODELS[model]();
  const { instance } = await WebAssembly.instantiate(await unpack(program));
  return new Engine(instance.exports, counts, await unpack(planes));
}

/** All filters of a model share one engine. A load that failed is tried again. */
export async function engineFor(model) {
  if (!engines.has(model)) engines.set(model, load(model));
  try {
    return await engines.get(model);
  } catch (error) {
    engines.delete(model);
    throw error;
  }
}
