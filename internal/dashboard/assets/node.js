// One machine: its vitals, its jobs and its last boot.
import {h} from './dom.js';
import {get, path, post} from './api.js';
import {bytes, clock, count, duration, number, percent, when} from './format.js';
import {badge, button, card, empty, facts, heading, prose, tabs} from './parts.js';
import {lines} from './charts.js';
import {jobTable} from './jobs.js';

const stages = {power: 'Asked to boot', offer: 'Offer', loader: 'Loader', kernel: 'Kernel', initramfs: 'System', enrolled: 'Enrolled', ready: 'Ready'};

export const node = {
  under: 'rooms',
  title: ({query}) => query.name,
  load: ({query: {name, day}, caller}) => Promise.all([
    get('/nodes'), get(path`/nodes/${name}/trend?day=${day}`), get(path`/queue?node=${name}`), caller.admin ? get(path`/nodes/${name}/log`) : null,
  ]),
  view([nodes, trend, {jobs}, log], visit) {
    const {name, day} = visit.query, n = nodes.find(other => other.name === name);
    if (!n) return empty(`There is no node ${name}.`);
    const action = (label, done) => button(label, () => visit.act(async () => {
      await post(path`/nodes/${name}/${label.toLowerCase()}`);
      return `${name} ${done}.`;
    }));
    return [
      heading([name, badge(n.state)], visit.caller.admin && [
        ['off', 'lost'].includes(n.state) && action('Wake', 'was sent a magic packet'),
        n.state !== 'drained' && action('Drain', 'takes no more jobs'),
        !['ready', 'busy'].includes(n.state) && action('Resume', 'may take jobs again'),
      ]),
      n.note && h('p.banner.warning', prose(n.note)),
      h('section.card', facts({
        Room: n.room, CPUs: n.cpus && `${n.used_cpus} of ${n.cpus} in use`, 'Memory given to jobs': n.memory_bytes && `${bytes(n.used_memory_bytes)} of ${bytes(n.memory_bytes)}`,
        Speed: n.speed && `${number(n.speed)} ×`, Address: n.address, Card: /[1-9a-f]/.test(n.mac) && n.mac, Model: n.model, Processor: n.cpu_model ?? n.arch, Firmware: n.firmware, Kernel: n.kernel,
      })),
      h('section.card',
        h('div.room-head', h('h2', 'Over time'), tabs('Span', [['30 minutes', path`#/node?name=${name}`, !day], ['24 hours', path`#/node?name=${name}&day=true`, !!day]])),
        trend.points.length ? vitals(trend) : empty('It has reported nothing to this head in that time.')),
      jobs.length > 0 && card('Jobs', jobTable(jobs)),
      log && bootCard(log),
    ];
  },
};

function vitals({start, end, step_seconds: step, points}) {
  const chart = (title, write, most, fields, keys) => lines(
    {title, now: Object.values(fields).map(name => write(points.at(-1)[name] ?? 0)).join(' · '), top: write(most), from: when(start), to: when(end), keys},
    {start: Date.parse(start), end: Date.parse(end), step: step * 1000, most},
    Object.fromEntries(Object.entries(fields).map(([kind, name]) => [kind, points.map(p => ({time: Date.parse(p.time), value: p[name] ?? 0}))])));
  const fastest = Math.max(1024, ...points.flatMap(p => [p.received_bytes_per_second, p.sent_bytes_per_second]));
  return h('div.charts',
    chart('CPU', percent, 1, {first: 'cpu'}),
    chart('Memory', percent, 1, {second: 'memory'}),
    chart('Network', rate => `${bytes(rate)}/s`, 2 ** Math.ceil(Math.log2(fastest)),
      {first: 'received_bytes_per_second', third: 'sent_bytes_per_second'}, [['first', 'received'], ['third', 'sent']]),
    points.some(p => p.celsius) ? chart('Temperature', degrees => `${Math.round(degrees)} °C`, 110, {fourth: 'celsius'})
      : h('figure.chart', h('figcaption', 'Temperature'), empty('It has no sensor.')));
}

function bootCard(log) {
  const boot = log.slice(log.findLastIndex(line => line.stage === 'power')), said = stage => log.filter(line => line.stage === stage);
  const reached = Object.entries(stages).map(([stage, label]) => [label, boot.find(line => line.stage === stage)?.time]);
  return card('Last boot',
    said('cause').map((cause, at) => h('p.banner.problem', prose(cause.text), '. ', h('strong', prose(said('next')[at].text)))),
    boot[0]?.stage === 'power'
      ? h('ol.stages', reached.map(([label, time], at) => h('li', {class: time && 'reached'}, h('strong', label),
        h('span', !time ? '–' : at ? `+${duration((Date.parse(time) - Date.parse(boot[0].time)) / 1000)}` : when(time)))))
      : empty('This head has not seen it boot.'),
    h('details', h('summary', `Its log, ${count(log.length, 'line')}`),
      h('pre', {tabindex: 0}, log.map(line => `${clock(line.time)}  ${line.stage.padEnd(9)} ${line.text}`).join('\n'))));
}
