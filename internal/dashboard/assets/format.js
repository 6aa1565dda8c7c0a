// Figures and times as people read them.

export const number = value => value.toLocaleString('en', value < 100 ? {maximumSignificantDigits: value < 1 ? 2 : 3} : {maximumFractionDigits: 0});
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? '' : 's'}`;
export const percent = share => `${Math.round(100 * share)}%`;
export const sum = (list, pick) => list.reduce((total, item) => total + (pick(item) ?? 0), 0);
// sentence leaves a name such as pc-1 as it is.
export const sentence = text => text.replace(/^[a-z](?=[a-z]*[ ,])/, letter => letter.toUpperCase());

export function bytes(size) {
  const power = Math.max(0, Math.min(4, Math.floor(Math.log2(size || 1) / 10)));
  return `${number(power ? size / 1024 ** power : Math.round(size))} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

export function duration(seconds) {
  if (seconds < 60) return `${seconds < 10 ? number(Math.max(0, seconds)) : Math.floor(seconds)} s`;
  const minutes = Math.floor(seconds / 60), hours = Math.floor(minutes / 60);
  if (hours >= 48) return `${Math.floor(hours / 24)} d ${hours % 24} h`;
  return [hours && `${hours} h`, minutes % 60 && `${minutes % 60} min`].filter(Boolean).join(' ');
}

const formatter = options => new Intl.DateTimeFormat('en-GB', options).format;
const hourAndMinute = {hour: '2-digit', minute: '2-digit'}, weekdayAndDate = {weekday: 'short', day: 'numeric', month: 'short'};
const localClock = formatter(hourAndMinute), localDay = formatter(weekdayAndDate);

// clock and when are in the browser's zone.
export const clock = time => localClock(new Date(time));
export const when = time => localDay(new Date(time)) === localDay(new Date()) ? clock(time) : `${localDay(new Date(time))} ${clock(time)}`;

// wall is what a room's own clock shows at a time that the head has written in the room's zone.
export const wall = time => Date.parse(`${time.slice(0, 19)}Z`);
export const wallClock = formatter({...hourAndMinute, timeZone: 'UTC'});
export const wallDay = formatter({...weekdayAndDate, timeZone: 'UTC'});

// plain reads an argument or a path, which need not be UTF-8.
export const fromBase64 = encoded => Uint8Array.from(atob(encoded), letter => letter.charCodeAt(0));
export const plain = text => text?.base64 ? new TextDecoder().decode(fromBase64(text.base64)) : text;
