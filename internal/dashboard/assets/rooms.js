// Each room as a grid of its machines, with the button that gives it back.
import {h} from './dom.js';
import {get, path, post} from './api.js';
import {count, number, percent, sum, when} from './format.js';
import {badge, button, card, empty, field, figure, form, heading, legend, prose} from './parts.js';

// Marks tell the states apart without colour.
const marks = {busy: '', ready: '', booting: '↑', drained: '–', desktop: 'D', waiting: '…', lost: '!', off: ''};
const mostLargeTiles = 48, mostNewcomers = 20;
const byName = new Intl.Collator('en', {numeric: true}).compare;

export const rooms = {
  title: () => 'Rooms',
  load: ({caller}) => Promise.all([get('/rooms'), get('/nodes'), get('/queue?show=running'), get('/nights'), caller.admin ? get('/doctor?quick=true') : []]),
  view([all, nodes, {unfinished}, nights, findings], visit) {
    const working = nodes.filter(n => n.state === 'busy' || n.state === 'ready'), problems = findings.filter(f => f.severity === 'problem');
    const approved = nodes.filter(n => n.state !== 'seen').sort((a, b) => byName(a.name, b.name));
    return [
      heading('Rooms'),
      problems.length > 0 && h('p.banner.problem', h('a', {href: '#/health'}, count(problems.length, 'problem')), ` · ${problems[0].subject}: ${problems[0].cause}`),
      h('div.figures',
        figure(`${number(working.length)} of ${number(approved.length)}`, 'machines take jobs'),
        figure(`${number(sum(working, n => n.used_cpus))} of ${number(sum(working, n => n.cpus))}`, 'CPUs in use'),
        figure(count(unfinished.running ?? 0, 'job'), `running, ${number((unfinished.pending ?? 0) + (unfinished.held ?? 0))} waiting`, '#/jobs'),
        figure(number(sum(nights, n => n.core_hours)), 'core-hours last night', '#/night')),
      (all ?? []).map(room => roomCard(room, approved.filter(n => n.room === room.name), visit)),
      visit.caller.admin && newcomers(nodes.filter(n => n.state === 'seen'), all ?? [], visit),
    ];
  },
};

function standing({mode, why, until}) {
  const now = {grid: 'The grid has the room', desktop: 'The room is for classes', off: 'The room is switched off'}[mode];
  return `${now}${until ? ` until ${when(until)}` : ''}${why === 'it is free' ? '' : ` (${why})`}.`;
}

function roomCard(room, nodes, visit) {
  const large = nodes.length <= mostLargeTiles;
  const states = Object.keys(marks).map(state => [state, nodes.filter(n => n.state === state).length]).filter(([, n]) => n);
  const follow = () => visit.act(async () => standing(await post(path`/rooms/${room.name}`, {mode: 'auto'})));
  return h('section.card.room', {key: room.name, 'data-room': room.name},
    h('div.room-head',
      h('div', h('h2', room.name, badge(room.mode)), h('p.muted', standing(room))),
      visit.caller.admin && h('div.actions', room.why === 'set by hand' && button('Follow the timetable', follow),
        giveBack(room.name, visit, room.mode === 'desktop'))),
    room.warnings?.map(warning => h('p.banner.warning', prose(warning))),
    nodes.length === 0 && empty('No machine yet. Start the PCs with network boot first, and approve them here.'),
    h('div.tiles', {class: !large && 'small', role: 'group', 'aria-label': `Machines of ${room.name}; use the arrow keys`, onkeydown: walk},
      nodes.map((node, at) => tile(node, large, at === 0))),
    legend(states.map(([state, n]) => [`tile ${state}`, `${number(n)} ${state}`])));
}

function tile(node, large, first) {
  const doing = node.used_cpus ? `${node.used_cpus} of ${count(node.cpus, 'CPU')}` : node.state;
  const label = `${node.name}: ${node.state}${node.used_cpus ? `, ${doing}` : ''}${node.note ? `, ${node.note}` : ''}`;
  return h('a.tile', {
    key: node.name, class: node.state, href: path`#/node?name=${node.name}`, title: label, 'aria-label': label,
    tabindex: first ? 0 : -1, style: `--used: ${percent(node.used_cpus / (node.cpus || 1))}`,
  }, large ? [h('strong', node.name), h('span', node.state === 'busy' ? doing : node.state)] : marks[node.state]);
}

// walk makes a room one stop of the Tab key.
function walk(event) {
  const tiles = [...event.currentTarget.children], at = tiles.indexOf(event.target);
  const columns = tiles.filter(other => other.offsetTop === tiles[0].offsetTop).length;
  const next = tiles[{ArrowLeft: at - 1, ArrowRight: at + 1, ArrowUp: at - columns, ArrowDown: at + columns, Home: 0, End: tiles.length - 1}[event.key]];
  if (next && !event.altKey) {
    event.preventDefault();
    next.focus();
  }
}

function giveBack(room, visit, given) {
  const send = ({hours}) => visit.act(async () => standing(await post(path`/rooms/${room}/desktop`, {seconds: hours * 3600})));
  return form({class: 'give-back', key: 'give-back'}, send,
    h('button', {class: !given && 'large'}, given ? 'Keep it for classes' : 'Give the room back now'),
    h('label', 'for at least ', h('select', {name: 'hours'}, [1, 2, 4, 8, 24].map(n => h('option', {value: n, selected: n === 4}, count(n, 'hour'))))));
}

function newcomers(nodes, all, visit) {
  const approve = node => ({name, room}) => visit.act(async () =>
    `${(await post(path`/nodes/${node.mac}/approve`, {name: name.trim(), room})).name} is approved, and joins at its next start.`);
  return nodes.length > 0 && card(`${count(nodes.length, 'new machine')} asked to boot`,
    h('p.muted', 'Approve only your own: the head will start them into the grid whenever their room is free.'),
    nodes.slice(0, mostNewcomers).map(node => form({class: 'newcomer', key: node.mac}, approve(node),
      h('div', h('code', node.mac), h('div.muted', [node.firmware, node.address].filter(Boolean).join(', '))),
      field('Name', h('input', {name: 'name', value: node.name, required: true, maxlength: 63})),
      field('Room', h('select', {name: 'room'}, all.map(room => h('option', {selected: room.name === node.room}, room.name)))),
      h('button.primary', 'Approve'))),
    nodes.length > mostNewcomers && empty(`${number(nodes.length - mostNewcomers)} more follow when these are approved.`));
}

// The teacher's button is there before the head has answered anything.
export const teacher = {
  title: ({query}) => query.room,
  load: ({query}) => get(path`/rooms/${query.room}`),
  view: (room, visit) => h('div.narrow', h('section.card',
    h('h1', visit.query.room),
    h('p', {'aria-live': 'polite'}, room && standing(room)),
    room && h('p.muted', room.mode === 'desktop' && room.running === 0
      ? 'No machine is in the grid. If one is off, switch it on.'
      : `${number(room.running)} of ${count(room.machines, 'machine')} ${room.running === 1 ? 'is' : 'are'} ${room.mode === 'desktop' ? 'still ' : ''}in the grid.`),
    giveBack(visit.query.room, visit, room?.mode === 'desktop'),
    h('p.muted', 'The PCs restart into their usual system. Their jobs wait, and run later.'))),
};
