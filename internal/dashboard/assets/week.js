// A room's week: a row for each day, with its lessons, its load and its largest jobs.
import {h} from './dom.js';
import {get, path} from './api.js';
import {duration, number, percent, wall, wallClock, wallDay} from './format.js';
import {card, empty, heading, legend, table, tabs} from './parts.js';

const hour = 3600e3, day = 24 * hour, lanes = 4, mostListed = 20;
// A job keeps this much of its lane, so that a short one can be seen and hit.
const shortest = hour / 3;

export const week = {
  every: 20000,
  title: () => 'Week',
  async load({query}) {
    const rooms = await get('/rooms') ?? [], room = query.room ?? rooms.toSorted((a, b) => b.machines - a.machines)[0]?.name;
    return [rooms, room, room && await get(path`/rooms/${room}/week?day=${query.day}`)];
  },
  view([rooms, room, w], {query}) {
    if (!w) return empty('There is no room yet.');
    const monday = wall(w.start.slice(0, 10) + 'T00:00:00'), days = [0, 1, 2, 3, 4, 5, 6].map(n => monday + n * day);
    const to = time => path`#/week?room=${room}&day=${new Date(time).toISOString().slice(0, 10)}`;
    const jobs = inLanes(w.jobs ?? []);
    return [
      heading(`Week of ${wallDay(monday).slice(4)}`,
        h('a.button', {href: to(monday - 7 * day)}, '← Earlier'), h('a.button', {href: path`#/week?room=${room}`}, 'This week'), h('a.button', {href: to(monday + 7 * day)}, 'Later →')),
      h('section.card.timetable',
        tabs('Rooms', rooms.map(({name}) => [name, path`#/week?room=${name}&day=${query.day}`, name === room])),
        h('div.day', {'aria-hidden': 'true'}, h('span'), h('div.hours', ['00', '03', '06', '09', '12', '15', '18', '21'].map(label => h('span', label)))),
        days.map(midnight => dayRow(midnight, w, jobs)),
        legend([['lesson', 'lessons'], ['reserved', 'kept free of jobs'], ['load', 'share of the CPUs in use'], ['stretch', 'the largest jobs'], ['stretch expected', 'expected']])),
      w.jobs && card('The latest of these jobs', table(['Job', 'From', 'For'], w.jobs.map(onWall).sort((a, b) => b.start - a.start).slice(0, mostListed).map(job => [
        undefined, h('a.name', {href: linkTo(job)}, nameOf(job)), `${wallDay(job.start).slice(0, 3)} ${wallClock(job.start)}${job.expected ? ', expected' : ''}`,
        duration((job.end - job.start) / 1000),
      ]))),
    ];
  },
};

const nameOf = job => job.id ? `${job.id} ${job.name}` : 'another user’s job';
const linkTo = job => job.id && path`#/job?id=${job.id}`;
const onWall = span => ({...span, start: wall(span.start), end: wall(span.end)});

function inLanes(jobs) {
  const ends = Array(lanes).fill(-Infinity);
  return jobs.map(onWall).sort((a, b) => a.start - b.start).flatMap(job => {
    const lane = ends.findIndex(end => end <= job.start);
    if (lane < 0) return [];
    ends[lane] = Math.max(job.end, job.start + shortest);
    return {...job, lane, shownUntil: ends[lane]};
  });
}

function dayRow(midnight, w, jobs) {
  const share = time => 100 * Math.max(0, Math.min(1, (time - midnight) / day)), now = wall(w.now);
  const place = (start, end) => `left: ${share(start)}%; width: ${share(end) - share(start)}%;`;
  const today = spans => spans.filter(span => span.start < midnight + day && (span.shownUntil ?? span.end) > midnight);
  const times = ({start, end}) => `${wallClock(start)}–${wallClock(end)}`, isToday = now >= midnight && now < midnight + day;
  const loads = w.hours.map(({start, core_hours: used}) => ({start: wall(start), end: wall(start) + hour, used}));
  return h('div.day', {class: isToday && 'today'}, h('span', wallDay(midnight).split(' ', 2).join(' ')), h('div.track',
    today((w.reserved ?? []).map(onWall)).map(span => h('i.reserved', {style: place(span.start, span.end)})),
    today((w.lessons ?? []).map(onWall)).map(span => h('span.lesson', {style: place(span.start, span.end), title: `Lessons ${times(span)}`}, times(span))),
    today(loads).map(({start, end, used}) =>
      h('i.load', {style: `${place(start, end)} height: ${percent(Math.min(1, used / (w.cpus || 1)))}`, title: `${times({start, end})}: ${number(used)} core-hours`})),
    today(jobs).map(job => {
      const name = nameOf(job), label = `${name}, ${job.expected ? 'expected ' : ''}${times(job)}`;
      return h('a.stretch', {
        class: job.expected && 'expected', href: linkTo(job), title: label, 'aria-label': label,
        style: `${place(job.start, job.shownUntil)} --lane: ${job.lane}`,
      }, name);
    }),
    isToday && h('i.now', {style: `left: ${share(now)}%`, title: `Now, ${wallClock(now)}`})));
}
