// Numbers, times and sentences as people read them.

import { html } from "./dom.js";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const exact = new Intl.NumberFormat("en");

export const figure = (value) => compact.format(value);
export const percent = (share) => (share > 0 && share < 0.01 ? "<1%" : `${Math.round(share * 100)}%`);
export const count = (value, noun) => `${exact.format(value)} ${noun}${value === 1 ? "" : "s"}`;
export const whole = (value) => exact.format(value);
/** A name such as default_pool_size or db1:5432 keeps its spelling. */
export const capital = (text) => (/^(greenpool|etcd|\w*(_|\d|[.:-]\w))/.test(text) ? text : text.charAt(0).toUpperCase() + text.slice(1));
export const sentence = (text) => capital(text.trim()).replace(/[^.?]$/, "$&.");

/** A unit is [size, name], and may add the value from which it is used. */
function scaled(value, units) {
  const [size, unit] = units.findLast(([size, , from = size]) => value >= from) ?? units[0];
  return `${Number((value / size).toFixed(value < 10 * size ? 1 : 0))} ${unit}`;
}

export const bytes = (value) => scaled(value, [[1, "B"], [2 ** 10, "kB"], [2 ** 20, "MB"], [2 ** 30, "GB"]]);
export const duration = (value) => scaled(value, [[0.001, "ms"], [1, "s"], [60, "min", 120], [3600, "h"], [86400, "d"]]);

export const milliseconds = (value) => (value > 0 && value < 1 ? `${Number(value.toPrecision(2))} ms` : duration(value / 1000));

/** A text from the server, as elements: what it puts in backticks is code, and a count of bytes gets a unit. */
export function prose(text) {
  const readable = text.replace(/\b(\d{4,}) bytes\b/g, (_, number) => bytes(Number(number)));
  return readable.split(/`([^`]*)`/).map((part, index) => (index % 2 ? html("code", part) : part));
}

export function moment(time) {
  const date = new Date(time * 1000);
  const day = date.toDateString() === new Date().toDateString() ? "" : `${date.toLocaleDateString("sv")} `;
  return day + date.toLocaleTimeString("sv"); // Swedish dates are ISO 8601
}
