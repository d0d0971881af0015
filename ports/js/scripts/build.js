// Compiles the repository's core to WebAssembly, and packs it and the shipped weights into dist/.
import { runClang, runLLVM } from "@yowasp/clang";
import { copyFileSync, mkdirSync, readFileSync, readdirSync, writeFileSync } from "node:fs";
import { setFlagsFromString } from "node:v8";
import { gzipSync } from "node:zlib";

const here = new URL("../", import.meta.url);
const repository = new URL("../../", here);
// Never -ffast-math, since NaN means no reading.
const FLAGS = `-O2 -msimd128 -fno-math-errno -fopenmp-simd -DFFM_OPENMP_SIMD -w
  -nostartfiles -Wl,--no-entry,--strip-all,--stack-first`;

const packed = (bytes) => `"${gzipSync(bytes, { level: 9 }).toString("base64")}"`;

function tree(folder) {
  const entries = readdirSync(folder, { withFileTypes: true }).map((entry) => [
    entry.name,
    entry.isDirectory()
      ? tree(new URL(`${entry.name}/`, folder))
      : readFileSync(new URL(entry.name, folder)),
  ]);
  return Object.fromEntries(entries);
}

async function program(flags) {
  const files = tree(new URL("filterfm_jax/core/c/", repository));
  files["binding.c"] = readFileSync(new URL("src/binding.c", here));
  const command = `clang ${FLAGS} ${flags} binding.c filterfm.c -o core.wasm`;
  return (await runClang(command.split(/\s+/), files))["core.wasm"];
}

/** The bytes of each parameter, named as filterfm_jax/core/native/filter.py names them. */
function parameters(model) {
  const folder = new URL(`filterfm_jax/model/weights/${model}/`, repository);
  const { network } = JSON.parse(readFileSync(new URL("config.json", folder)));
  const { encoder, predictors, ...sizes } = network;
  sizes.layers = encoder.length;
  for (const { name, ...settings } of predictors) {
    sizes[name] = 1;
    for (const [key, size] of Object.entries(settings)) sizes[`${name}.${key}`] = size;
  }
  const found = new Map();
  for (const [name, size] of Object.entries(sizes)) {
    found.set(name, new Uint8Array(Float32Array.of(size).buffer));
  }

  // A safetensors file is the length of its header, the header in JSON, and the numbers.
  const stored = readFileSync(new URL("model.safetensors", folder));
  const start = 8 + Number(stored.readBigUInt64LE());
  const { __metadata__, ...tensors } = JSON.parse(stored.subarray(8, start));
  for (const [name, { dtype, data_offsets }] of Object.entries(tensors)) {
    if (dtype !== "F32") throw new Error(`${name} of ${model} is ${dtype}, not F32.`);
    found.set(name, stored.subarray(start).subarray(...data_offsets));
  }
  return found;
}

async function moduleOf(model, flags) {
  const found = [...parameters(model)];
  const counts = Object.fromEntries(found.map(([name, bytes]) => [name, bytes.length / 4]));
  const floats = Buffer.concat(found.map(([, bytes]) => bytes));
  const planes = Buffer.concat([0, 1, 2, 3].map((k) => floats.filter((_, n) => n % 4 === k)));
  return `export const program = ${packed(await program(flags))};
export const counts = ${JSON.stringify(counts)};
export const planes = ${packed(planes)};
`;
}

// The compiler is itself WebAssembly, and runs too briefly to repay being optimised.
setFlagsFromString("--liftoff-only");
mkdirSync(new URL("dist/", here), { recursive: true });
copyFileSync(new URL("LICENSE", repository), new URL("LICENSE", here));
await runLLVM(null, {}, { fetchProgress() {} }); // Reads the compiler from disk, quietly.
for (const [model, flags] of Object.entries({ micro: "-DFFM_MICRO_ONLY", v4: "" })) {
  writeFileSync(new URL(`dist/${model}.js`, here), await moduleOf(model, flags));
}
