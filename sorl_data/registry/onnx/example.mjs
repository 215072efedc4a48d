// Runs this export in onnxruntime for Node, and checks it against test_vectors.json:
//
//     npm install onnxruntime-node
//     node example.mjs
//
// `run` and `uniform` are all that a bidder needs. The vectors show what to give them.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";

const ort = createRequire(import.meta.url)("onnxruntime-node");
const here = (name) => fileURLToPath(new URL(name, import.meta.url));
const WHOLE_NUMBERS = new Set(["days_since_1970", "step", "report_lag"]);

const shapeOf = (value) => (Array.isArray(value) ? [value.length, ...shapeOf(value[0])] : []);

function tensor(name, column) {
  const shape = shapeOf(column);
  if (typeof column[0] === "string") return new ort.Tensor("string", column, shape);
  if (typeof column[0] === "boolean") return new ort.Tensor("bool", Uint8Array.from(column), shape);
  if (WHOLE_NUMBERS.has(name)) {
    return new ort.Tensor("int64", BigInt64Array.from(column, BigInt), shape);
  }
  return new ort.Tensor("float64", Float64Array.from(column.flat(2)), shape);
}

function nested(cells, [count, ...rest]) {
  const size = cells.length / count;
  const part = (index) => nested(cells.slice(index * size, (index + 1) * size), rest);
  return rest.length ? Array.from({ length: count }, (_, index) => part(index)) : cells;
}

/** From an object of inputs for each row of a batch, to an object of outputs for each. */
async function run(session, rows) {
  const feeds = session.inputNames.map((name) => [name, tensor(name, rows.map((row) => row[name]))]);
  const answers = rows.map(() => ({}));
  for (const [name, output] of Object.entries(await session.run(Object.fromEntries(feeds)))) {
    const cells = Array.from(output.data, output.type === "bool" ? Boolean : Number);
    nested(cells, output.dims).forEach((value, row) => (answers[row][name] = value));
  }
  return answers;
}

/** The random number that Python would draw with. */
function uniform(policyId, { campaign_id, days_since_1970, step }) {
  const word = (number) => BigInt.asUintN(64, number);
  const seed = createHash("sha256").update(`${policyId}|${campaign_id}`).digest().readBigUInt64BE();
  let x = word(seed + BigInt(days_since_1970 * 65536 + step) * 0x9e3779b97f4a7c15n);
  x = word((x ^ (x >> 30n)) * 0xbf58476d1ce4e5b9n);
  x = word((x ^ (x >> 27n)) * 0x94d049bb133111ebn);
  return Number((x ^ (x >> 31n)) >> 11n) / 2 ** 53;
}

const vectors = JSON.parse(readFileSync(here("test_vectors.json"), "utf8"));
let checked = 0;
let wrong = 0;

function agrees(found, expected) {
  if (Array.isArray(expected)) return expected.every((each, index) => agrees(found[index], each));
  const { absolute, relative } = vectors.tolerance;
  return Math.abs(found - expected) <= absolute + relative * Math.abs(expected);
}

function check(label, answer, expected) {
  const names = Object.keys(expected).filter((name) => !agrees(answer[name], expected[name]));
  if (names.length) console.error(`${label}: wrong ${names.join(", ")}`);
  checked += 1;
  wrong += names.length > 0;
}

async function checkBatch(session, label, cases) {
  const answers = await run(session, cases.map((each) => each.inputs));
  cases.forEach((each, index) => check(`${label} ${index}`, answers[index], each.outputs));
}

const policy = await ort.InferenceSession.create(here("policy.onnx"));
await checkBatch(policy, "case", vectors.cases);

// A day as a bidder plays it. Each step's `next_token` is the next one's `token`.
let token = vectors.day[0].inputs.token;
for (const { inputs, outputs } of vectors.day) {
  const row = { ...inputs, token, uniform: uniform(vectors.policy_id, inputs) };
  const [answer] = await run(policy, [row]);
  check(`step ${inputs.step} of the day`, answer, outputs);
  token = answer.next_token;
}

if (vectors.bid_cases.length) {
  await checkBatch(await ort.InferenceSession.create(here("bids.onnx")), "bid", vectors.bid_cases);
}
console.log(`${checked - wrong} of ${checked} vectors agree.`);
process.exitCode = wrong ? 1 : 0;
