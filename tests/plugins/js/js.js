// The contract's cases in JavaScript.

export function fields({ text, flag, int, uint, float, time }) {
  const bits = new BigUint64Array(new Float64Array([float]).buffer)[0].toString(16).padStart(16, "0");
  const seconds = BigInt(Math.floor(time.getTime() / 1000));
  return `${text}|${flag}|${int}|${uint}|${bits}|${seconds}|${time.nanoseconds - seconds * 1000000000n}`;
}

export function context(_, { config, map, id, time, header }) {
  const sum = config.nested.numbers.reduce((total, number) => total + number, 0);
  return `${map}|${id}|${Math.floor(time.getTime() / 1000)}|${header("x-line") ?? ""}|${config.word}|${sum}`;
}

export function origin(_, { metadata }) {
  const text = (path) => metadata(path) ?? "-";
  return `${text("file.name")}|${metadata("file.size") ?? -1}|${text("http.headers.X-Line.No")}|${text("file.name.first")}`;
}

export function* several({ count }) {
  console.log("asked for", count);
  if (count < 0) throw new Error(`cannot make ${count} payloads`);
  for (let part = 1; part <= count; part++) yield new Payload(`part ${part}`, { headers: { "X-Part": part } });
}

export const reverse = (_, { bytes }) => bytes.reverse();

export const decode = (bytes) => Array.from(bytes, (value) => ({ value }));
