// Numbers, durations and instants as text.

const UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];

export function number(value) {
  return value.toLocaleString();
}

export function plural(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function capital(text) {
  return text[0].toUpperCase() + text.slice(1);
}

/** Whole seconds in their two largest units, such as "3h 5m". */
export function span(seconds) {
  const index = UNITS.findIndex(([, size]) => seconds >= size);
  if (index < 0) return "0s";
  const [[unit, size], next] = UNITS.slice(index);
  const rest = next ? Math.floor((seconds % size) / next[1]) : 0;
  return `${Math.floor(seconds / size)}${unit}${rest ? ` ${rest}${next[0]}` : ""}`;
}

export function duration(ms) {
  return ms < 1000 ? `${Math.max(0, Math.round(ms))}ms` : ms < 10_000 ? `${(ms / 1000).toFixed(1)}s` : span(ms / 1000);
}

/** The milliseconds that a finished run or attempt took. */
export function took({ started_at, finished_at }) {
  return started_at && finished_at ? new Date(finished_at) - new Date(started_at) : 0;
}

const DATE_TIME = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });
const WEEKDAY_TIME = new Intl.DateTimeFormat([], {
  weekday: "short",
  hour: "2-digit",
  minute: "2-digit",
  hourCycle: "h23",
});
const DAY = new Intl.DateTimeFormat([], { month: "short", day: "numeric" });
const SECONDS = new Intl.DateTimeFormat([], { timeStyle: "medium", hourCycle: "h23" });
const WALL_CLOCK = new Intl.DateTimeFormat([], {
  weekday: "short",
  year: "numeric",
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
  timeZone: "UTC",
});
const TIME = new Intl.DateTimeFormat([], { timeStyle: "short", hourCycle: "h23" });

export const zone = DATE_TIME.resolvedOptions().timeZone;

/** A schedule in words, with its zone if that is not the reader's and it names a time of day. */
export function described({ description, timezone }) {
  return timezone !== zone && description.includes(":") ? `${description} (${timezone})` : description;
}

const formatter = (format) => (instant) => format.format(new Date(instant));

export const dateTime = formatter(DATE_TIME);
export const dayOfMonth = formatter(DAY);
export const timeOfDay = formatter(TIME);
export const timeWithSeconds = formatter(SECONDS);
export const weekdayTime = formatter(WEEKDAY_TIME);

/** An ISO instant on the clock of its own zone, not the reader's, with its weekday and its offset. */
export function zonedTime(instant) {
  const offset = instant.match(/[+-][\d:]+$/)?.[0] ?? "";
  return `${WALL_CLOCK.format(new Date(`${instant.slice(0, 19)}Z`))} UTC${offset}`;
}

/** An instant as the value of a `datetime-local` field. It is empty if the instant is not valid. */
export function inputTime(instant) {
  const date = new Date(instant);
  return new Date(date - date.getTimezoneOffset() * 60_000).toJSON()?.slice(0, 16) ?? "";
}

/** The start of a run's id, which is enough to search for. */
export function shortId(id) {
  return id.slice(0, 16);
}
