// What each room did last night, and its traffic since.
import {h} from './dom.js';
import {get, path} from './api.js';
import {bytes, count, number, sum, wall, wallClock, wallDay} from './format.js';
import {empty, figure, heading} from './parts.js';
import {columns} from './charts.js';

const hour = 3600e3;
const traffic = {boot: ['fourth', 'boot'], images: ['second', 'images'], files: ['first', 'files'], saves: ['third', 'saved jobs']};
const moment = time => `${wallDay(time).slice(0, 3)} ${wallClock(time)}`;

export const night = {
  every: 20000,
  title: () => 'Last night',
  load: () => get('/nights'),
  view: nights => [heading('Last night'), nights.map(report)],
};

const report = n => h('section.card', {key: n.room},
  h('div.room-head', h('h2', n.room), h('p.muted', `${moment(wall(n.start))} to ${moment(wall(n.end))}${n.ongoing ? ', so far' : ''}`)),
  h('div.figures',
    figure(number(n.core_hours), 'core-hours'),
    figure(`${number(n.kilowatt_hours)} kWh`, 'of energy, estimated'),
    figure(count(n.tasks_completed, 'task'), 'completed'),
    figure(count(n.tasks_failed, 'task'), 'failed', n.tasks_failed > 0 && '#/jobs?show=failed')),
  n.never_woke.length > 0
    ? h('p.banner.warning', `${count(n.never_woke.length, 'PC')} did not wake: `, n.never_woke.map((name, at) => [at > 0 && ', ', h('a', {href: path`#/node?name=${name}`}, name)]),
      '. Check the power, and Wake-on-LAN in the firmware.')
    : n.powered_hours > 0 && h('p.banner.good', 'No PC failed to wake.'),
  n.hours.length > 0 ? charts(n) : empty('No machine has been in the grid since then.'));

function charts(n) {
  const byStart = new Map(n.hours.map(one => [Date.parse(one.start), one])), shift = wall(n.now) - Date.parse(n.now), hours = [];
  for (let start = Math.floor(Date.parse(n.start) / hour) * hour; start <= Date.parse(n.now); start += hour) {
    hours.push({core_hours: 0, traffic_bytes: {}, ...byStart.get(start), name: moment(start + shift)});
  }
  const axis = {from: hours[0].name, to: 'now'}, total = one => sum(Object.values(one.traffic_bytes), size => size);
  const busiest = Math.max(...hours.map(one => one.core_hours)) || 1, most = Math.max(1024, ...hours.map(total));
  return h('div.charts',
    columns({title: 'Core-hours in each hour', now: number(sum(hours, one => one.core_hours)), top: number(busiest), ...axis}, busiest,
      hours.map(one => ({label: `${one.name}: ${number(one.core_hours)}`, parts: {first: one.core_hours}}))),
    columns({
      title: 'Traffic with the head in each hour', now: bytes(sum(hours, total)), top: bytes(most), ...axis,
      keys: Object.entries(traffic).map(([kind, [colour, name]]) => [colour, `${name} ${bytes(sum(hours, one => one.traffic_bytes[kind]))}`]),
    }, most, hours.map(one => ({
      label: `${one.name}: ${bytes(total(one))}`, parts: Object.fromEntries(Object.entries(traffic).map(([kind, [colour]]) => [colour, one.traffic_bytes[kind]])),
    }))));
}
