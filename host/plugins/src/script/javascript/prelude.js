// What a script sees beyond the language itself, and how its results and errors become the items of a reply.

/**
 * @typedef {object} Host
 * @property {(name: string) => any} part One part of the present event, or null if there is no event.
 * @property {(line: string) => void} log
 * @property {(text: string) => Uint8Array} encode
 * @property {(label: string) => string | undefined} encodingName
 * @property {(bytes: Uint8Array, label: string) => string | undefined} decode Gives nothing for malformed bytes.
 */

/** @typedef {Decimal | string | number | bigint} Numeric */

const TEXT = 5;
const BYTES = 6;
const JSON_TEXT = 10;
const HEADER = 32;
const MAX_FRAMES = 8;

/**
 * What to write instead, for the errors that habits from Node.js and Node-RED lead to.
 * @type {[RegExp, string][]}
 */
const HINTS = [
  [/bigint/i, "a 64-bit input is a BigInt, so write `1n` for 1, or convert it with `Number(…)`"],
  [/^Buffer is not defined/, "bytes are a Uint8Array; read numbers from them with a DataView"],
  [/^(node|msg|flow|global) is not defined/, "a transform takes `event` and `context`, and returns its payload"],
  [/^(require|fetch|setTimeout|process|Intl) is not defined/, "a script in JavaScript has only the language itself; one in Python has libraries"],
];

const RealDate = Date;
const { parse, stringify, rawJSON } = /** @type {any} */ (JSON);

/** @type {Host} */
let host;

/** An exact decimal number. It takes part in no ordinary arithmetic, which would round it. */
export class Decimal {
  #text;

  /** @param {Numeric} value */
  constructor(value) {
    const text = String(value);
    this.#text = /^-?(0|[1-9]\d*)(\.\d+)?$/.test(text) ? text : writeDecimal(...readDecimal(text));
  }

  /** @param {Numeric} other */
  plus(other) {
    const [left, right, scale] = aligned(this, other);
    return new Decimal(writeDecimal(left + right, scale));
  }

  /** @param {Numeric} other */
  minus(other) {
    const [left, right, scale] = aligned(this, other);
    return new Decimal(writeDecimal(left - right, scale));
  }

  /** @param {Numeric} other */
  times(other) {
    const [left, leftScale] = readDecimal(this.#text);
    const [right, rightScale] = readDecimal(String(other));
    return new Decimal(writeDecimal(left * right, leftScale + rightScale));
  }

  /**
   * The quotient to so many places, with halves rounded away from zero.
   * @param {Numeric} other
   * @param {number} places
   */
  dividedBy(other, places) {
    if (!Number.isInteger(places) || places < 0) throw new TypeError("give the number of decimal places");
    const [left, right] = aligned(this, other);
    const twice = (2n * left * 10n ** BigInt(places)) / right;
    return new Decimal(writeDecimal((twice + (twice < 0n ? -1n : 1n)) / 2n, places));
  }

  round(places = 0) {
    return this.dividedBy(1, places);
  }

  toFixed(places = 0) {
    return this.round(places).#text;
  }

  /**
   * -1, 0 or 1, as this is less than, equal to or more than the other.
   * @param {Numeric} other
   */
  compare(other) {
    const [left, right] = aligned(this, other);
    return Math.sign(Number(left - right));
  }

  toNumber() {
    return Number(this.#text);
  }

  toString() {
    return this.#text;
  }

  toJSON() {
    return rawJSON(this.#text);
  }

  valueOf() {
    throw new TypeError("a Decimal is exact, so use `plus`, `times`, `compare`, `toNumber` or a template string");
  }
}

/**
 * A decimal's digits as a whole number, and how many of them come after the point.
 * @param {string} text
 * @returns {[bigint, number]}
 */
function readDecimal(text) {
  const parts = /^([+-]?)(?=\.?\d)(\d*)\.?(\d*)(?:e([+-]?\d{1,3}))?$/i.exec(text.trim());
  if (text === "null" || text === "undefined") throw new TypeError(`a Decimal cannot be made of ${text}`);
  if (!parts) throw new RangeError(`${stringify(text)} is not a decimal number`);
  const [, sign, whole, fraction, exponent = "0"] = parts;
  const units = BigInt(sign + whole + fraction);
  const scale = fraction.length - Number(exponent);
  return scale < 0 ? [units * 10n ** BigInt(-scale), 0] : [units, scale];
}

/**
 * @param {bigint} units
 * @param {number} scale
 */
function writeDecimal(units, scale) {
  const digits = String(units < 0n ? -units : units).padStart(scale + 1, "0");
  const point = digits.length - scale;
  return `${units < 0n ? "-" : ""}${digits.slice(0, point)}${scale > 0 ? "." : ""}${digits.slice(point)}`;
}

/**
 * Two numbers as whole numbers at one scale, and that scale.
 * @param {Numeric} first
 * @param {Numeric} second
 * @returns {[bigint, bigint, number]}
 */
function aligned(first, second) {
  const [left, leftScale] = readDecimal(String(first));
  const [right, rightScale] = readDecimal(String(second));
  const scale = Math.max(leftScale, rightScale);
  return [left * 10n ** BigInt(scale - leftScale), right * 10n ** BigInt(scale - rightScale), scale];
}

/** A `Date` that keeps the digits below a millisecond, for as long as it is not changed. */
export class Timestamp extends RealDate {
  #milliseconds;
  #text;

  /**
   * @param {number} milliseconds
   * @param {string} text
   */
  constructor(milliseconds, text) {
    super(milliseconds);
    this.#milliseconds = milliseconds;
    this.#text = text;
  }

  /** The nanoseconds since 1970. */
  get nanoseconds() {
    const beyond = /\.\d{3}(\d+)/.exec(this.toString())?.[1] ?? "";
    return BigInt(this.getTime()) * 1000000n + BigInt(beyond.padEnd(6, "0"));
  }

  toString() {
    return this.getTime() === this.#milliseconds ? this.#text : super.toISOString();
  }

  toISOString() {
    return /\.\d{4}/.test(this.toString()) ? this.toString() : super.toISOString();
  }

  toJSON() {
    return this.toString();
  }
}

/** A payload with headers or attributes. */
class Payload {
  /**
   * @param {unknown} body
   * @param {{headers?: Record<string, unknown>} & Record<string, unknown>} [attributes]
   */
  constructor(body, { headers, ...attributes } = {}) {
    this.body = body;
    this.headers = { ...headers, ...attributes };
  }
}

class TextEncoder {
  encode(text = "") {
    return host.encode(String(text));
  }
}

/** Unlike a browser's, it always throws on malformed bytes, since replacing them would lose data. */
class TextDecoder {
  constructor(label = "utf-8") {
    const name = host.encodingName(label);
    if (name === undefined) throw new TypeError(`there is no encoding ${stringify(label)}`);
    this.encoding = name.toLowerCase();
  }

  /** @param {ArrayBuffer | ArrayBufferView} input */
  decode(input) {
    const text = host.decode(asBytes(input), this.encoding);
    if (text === undefined) throw new RangeError(`the bytes are not ${this.encoding}`);
    return text;
  }
}

/** @param {ArrayBuffer | ArrayBufferView} input */
function asBytes(input) {
  return ArrayBuffer.isView(input) ? new Uint8Array(input.buffer, input.byteOffset, input.byteLength) : new Uint8Array(input);
}

/** A misspelt or undeclared field would otherwise reach a payload as the word "undefined". */
export const eventPrototype = new Proxy(
  {},
  {
    get(target, name, event) {
      if (typeof name === "symbol" || name in target || name === "toJSON" || name === "then") {
        return Reflect.get(target, name, event);
      }
      throw new ReferenceError(`the map has no input \`${name}\`; it has: ${Object.keys(event).join(", ") || "none"}`);
    },
  },
);

/**
 * A transform's second argument. Its getters give the values of whichever event is running.
 * @param {object} config
 * @param {boolean} hasMetadata False if the script's text does not name that method, so that the node sends none.
 */
export function makeContext(config, hasMetadata) {
  return {
    config,
    get map() {
      return host.part("map");
    },
    get id() {
      return host.part("id");
    },
    get time() {
      return host.part("time");
    },
    get bytes() {
      return host.part("bytes");
    },
    get text() {
      return new TextDecoder().decode(host.part("bytes"));
    },
    /** @param {string} name */
    header: (name) => member(host.part("headers"), name),
    /** @param {string} path */
    metadata(path) {
      if (!hasMetadata) throw new TypeError("write `context.metadata` in full, so that the node knows to send it");
      // The third step is a name that a sender chose, which can have points in it.
      const steps = /^([^.]*)(?:\.([^.]*)(?:\.(.*))?)?$/s.exec(path)?.slice(1) ?? [];
      return steps.filter((step) => step !== undefined).reduce(member, host.part("metadata"));
    },
  };
}

/**
 * An object's member of this name, or else of this name in another case.
 * @param {any} object
 * @param {string} name
 */
function member(object, name) {
  if (typeof object !== "object" || object === null) return null;
  const key = Object.hasOwn(object, name) ? name : Object.keys(object).find((key) => key.toLowerCase() === name.toLowerCase());
  return key === undefined ? null : object[key];
}

/**
 * Lays a transform's result out as items: the kind, the name and the data of each in turn.
 * @param {unknown} result
 * @param {boolean} isDecoder
 * @param {unknown[]} items
 */
export function itemsOf(result, isDecoder, items = []) {
  if (result === null || result === undefined) return items;
  if (result instanceof Payload) {
    for (const [name, value] of Object.entries(result.headers)) {
      if (value !== null && value !== undefined) items.push(HEADER, name, String(value));
    }
    addBody(result.body, isDecoder, items);
  } else if (Array.isArray(result) || result instanceof /** @type {any} */ (globalThis).Iterator) {
    for (const each of /** @type {Iterable<unknown>} */ (result)) itemsOf(each, isDecoder, items);
  } else {
    addBody(result, isDecoder, items);
  }
  return items;
}

/**
 * @param {unknown} body
 * @param {boolean} isDecoder
 * @param {unknown[]} items
 */
function addBody(body, isDecoder, items) {
  if (typeof body === "string") {
    items.push(TEXT, null, body);
  } else if (body instanceof ArrayBuffer || ArrayBuffer.isView(body)) {
    items.push(BYTES, null, asBytes(body));
  } else if (body instanceof Promise) {
    throw new TypeError("it gave a promise, and a transform cannot be `async`");
  } else if (typeof body === "object" && body !== null && !(body instanceof Error)) {
    const json = stringify(body);
    // JSON has null for NaN and for an invalid date. In a decoder's event that is right, as it means a missing value.
    if (!isDecoder && json.includes("null")) stringify(body, refuseLoss);
    items.push(JSON_TEXT, null, json);
  } else {
    throw new TypeError(`it gave ${String(body)}, and a payload is a string, a Uint8Array or an object`);
  }
}

/**
 * @this {any}
 * @param {string} key
 * @param {unknown} value
 */
function refuseLoss(key, value) {
  if ((typeof value === "number" && !Number.isFinite(value)) || (value === null && this[key] instanceof RealDate)) {
    throw new TypeError(`\`${key}\` is ${this[key]}, which JSON cannot hold`);
  }
  return value;
}

/**
 * Whether an error shows a mistake in the script, with its message and its stack. It throws if memory has run out.
 * @param {unknown} error
 * @returns {[boolean, string, string]}
 */
export function explain(error) {
  // The engine throws null when it has no memory left for an error.
  if (error === null || (error instanceof Error && error.name === "InternalError" && error.message === "out of memory")) throw error;
  if (!(error instanceof Error)) return [false, show(error), ""];
  const isMistake = error instanceof TypeError || error instanceof ReferenceError || error.name === "InternalError";
  const frames = String(error.stack ?? "").split("\n").map((frame) => frame.trim());
  const own = frames.filter((frame) => frame && !frame.includes("towline:prelude") && !frame.endsWith("(native)"));
  const hint = HINTS.find(([pattern]) => isMistake && pattern.test(error.message))?.[1];
  const message = show(error.name === "Error" ? error.message : error);
  return [isMistake, hint ? `${message} (${hint})` : message, own.slice(0, MAX_FRAMES).join(", ")];
}

/** @param {unknown} value */
function show(value) {
  let text;
  try {
    const isData = typeof value === "object" && !(value instanceof Error);
    text = isData ? stringify(value) : String(value);
  } catch {
    text = Object.prototype.toString.call(value);
  }
  return text.replace(/\p{Surrogate}/gu, "\ufffd");
}

/** Makes JSON keep what it would otherwise round, refuse or leave out. */
function installExactJson() {
  /** @type {[object, (this: any) => unknown][]} */
  const forms = [
    [BigInt.prototype, function () { return rawJSON(String(this)); }],
    [Uint8Array.prototype, function () { return this.toBase64(); }],
    [Object.getPrototypeOf(Uint8Array.prototype), function () { return [...this]; }],
    [Map.prototype, function () { return Object.fromEntries(this); }],
    [Set.prototype, function () { return [...this]; }],
  ];
  for (const [prototype, value] of forms) Object.defineProperty(prototype, "toJSON", { value, writable: true, configurable: true });
  JSON.parse = (text, reviver) => {
    if (reviver !== undefined || !/\d{16}/.test(text)) return parse(text, reviver);
    /** @type {(key: string, value: unknown, context: {source?: string}) => unknown} */
    const keepExact = (_, value, { source = "" }) => (/^-?\d+$/.test(source) && !Number.isSafeInteger(value) ? BigInt(source) : value);
    return parse(text, keepExact);
  };
}

/** The engine ignores these methods' arguments, and would give another text than the script has asked for. */
function refuseIgnoredArguments() {
  const locale = "a script has no locales or time zones; format the value in the map, or in Python";
  /** @type {[any, string, string][]} */
  const methods = [
    [RealDate.prototype, "toLocaleString", locale],
    [RealDate.prototype, "toLocaleDateString", locale],
    [RealDate.prototype, "toLocaleTimeString", locale],
    [Number.prototype, "toLocaleString", locale],
    [BigInt.prototype, "toLocaleString", locale],
    [Uint8Array.prototype, "toString", "a Uint8Array is no Buffer; use `toHex()`, `toBase64()` or a TextDecoder"],
  ];
  for (const [prototype, name, problem] of methods) {
    const method = prototype[name];
    /** @type {(this: unknown, ...given: unknown[]) => string} */
    const value = function (...given) {
      if (given.length > 0) throw new TypeError(problem);
      return method.call(this);
    };
    Object.defineProperty(prototype, name, { value, writable: true, configurable: true });
  }
}

/**
 * Makes the clock show the event's time, so that running an event again gives the same payload.
 * @param {number | undefined} fixedTime
 */
function installClock(fixedTime) {
  const realNow = RealDate.now;
  RealDate.now = () => fixedTime ?? host.part("time")?.getTime() ?? realNow();
  globalThis.Date = new Proxy(RealDate, {
    construct: (target, given, derived) => Reflect.construct(target, given.length > 0 ? given : [RealDate.now()], derived),
    apply: () => new RealDate(RealDate.now()).toString(),
  });
  Reflect.deleteProperty(globalThis, "performance");
}

/**
 * Sets up the globals. With a test case's time, random numbers are always the same too.
 * @param {Host} functions
 * @param {number | undefined} fixedTime
 */
export function install(functions, fixedTime) {
  host = functions;
  const log = (/** @type {unknown[]} */ ...values) => host.log(values.map(show).join(" "));
  const console = { log, info: log, warn: log, error: log, debug: log };
  Object.assign(globalThis, { console, Decimal, Payload, TextDecoder, TextEncoder });
  installExactJson();
  refuseIgnoredArguments();
  installClock(fixedTime);
  if (fixedTime !== undefined) {
    // This is the minimal standard generator of Park and Miller.
    let state = 123456789;
    Math.random = () => (state = (state * 48271) % 2147483647) / 2147483647;
  }
}
