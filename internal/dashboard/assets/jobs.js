// The queue, a page at a time, and the form for a new job.
import {h} from './dom.js';
import {get, path, post} from './api.js';
import {duration, number, when} from './format.js';
import {badge, empty, field, form, heading, table, tabs} from './parts.js';

const refOf = job => job.task === undefined ? `${job.id}` : `${job.id}_${job.task}`;
export const tally = counts => Object.entries(counts).map(([state, n]) => `${number(n)} ${state.replaceAll('_', ' ')}`).join(', ');
export const runTime = ({started, ended, state, earlier_seconds: earlier = 0}) => {
  const end = state === 'running' ? Date.now() : Date.parse(ended), seconds = earlier + ((end - Date.parse(started)) / 1000 || 0);
  return seconds > 0 && duration(seconds);
};

export const jobTable = list => table(['Job', 'Name', 'State', 'User?', 'Node?', 'Run time?', 'Submitted?'], list.map(job => [
  refOf(job), h('a', {href: path`#/job?id=${refOf(job)}`}, refOf(job)), h('a.name', {href: path`#/job?id=${refOf(job)}`, tabindex: -1}, job.name),
  [badge(job.state), job.counts && h('div.muted', tally(job.counts))], job.user, job.node, runTime(job), when(job.submitted),
]));

export const jobs = {
  title: () => 'Jobs',
  load: ({query: {show, search, before}}) => get(path`/queue?show=${show}&search=${search}&before=${before}`),
  view({jobs: list, unfinished: {running = 0, pending = 0, held = 0}, before}, {query: {show = '', search = '', before: from}}) {
    const find = ({text}) => location.hash = /^\s*\d+(_\d+)?\s*$/.test(text) ? path`#/job?id=${text.trim()}` : path`#/jobs?show=${show}&search=${text}`;
    const views = [['', 'All'], ['running', `Running ${number(running)}`], ['waiting', `Waiting ${number(pending + held)}`], ['ended', 'Ended'], ['failed', 'Failed']];
    return [
      heading('Jobs', h('a.button.primary', {href: '#/submit'}, 'Submit a job')),
      h('section.card',
        h('div.room-head',
          tabs('States', views.map(([name, label]) => [label, path`#/jobs?show=${name}&search=${search}`, name === show])),
          form({role: 'search'}, find, h('input', {type: 'search', name: 'text', value: search, placeholder: 'Name, user or id', 'aria-label': 'Find a job by name, user or id'}))),
        list.length ? jobTable(list) : empty(before ? `None as far back as job ${before}.` : 'No jobs here.'),
        h('div.actions',
          from && h('a.button', {href: path`#/jobs?show=${show}&search=${search}`}, 'Newest'),
          before && h('a.button', {href: path`#/jobs?show=${show}&search=${search}&before=${before}`}, 'Older'))),
    ];
  },
};

export const submit = {
  under: 'jobs',
  every: 60000,
  title: () => 'Submit a job',
  load: () => Promise.all([get('/rooms'), get('/images')]),
  view([rooms, images], visit) {
    const send = ({script, name, dir, cpus, memory, hours, array, room, image}) => visit.act(async () => {
      visit.key ??= crypto.randomUUID(); // so that a second try makes no second job
      const {id} = await post('/jobs', {
        key: visit.key, at_home: true, command: ['/bin/sh', '-c', script], name: name.trim() || script.trim().split(/\s/)[0].slice(-40), dir: dir.trim(),
        cpus: Number(cpus), memory_bytes: Math.round(memory * 2 ** 30), time_seconds: hours * 3600, array: array.trim(), room, image,
      });
      location.hash = path`#/job?id=${id}`;
    });
    const amount = (name, placeholder) => h('input', {name, placeholder, type: 'number', min: 0, step: 'any'});
    const choice = (name, usual, list) => h('select', {name}, h('option', {value: ''}, usual), [...new Set((list ?? []).map(item => item.name))].map(item => h('option', item)));
    return [heading('Submit a job'), form({class: 'card'}, send,
      field(`Commands, which a shell runs as ${visit.caller.user}`, h('textarea', {name: 'script', required: true, rows: 5, spellcheck: 'false', autocapitalize: 'off', placeholder: 'python3 analyse.py'})),
      h('div.fields',
        field('Name', h('input', {name: 'name', maxlength: 200})),
        field('Directory', h('input', {name: 'dir', placeholder: 'your home', autocapitalize: 'off'})),
        field('CPUs', h('input', {name: 'cpus', type: 'number', min: 1, value: 1})),
        field('Memory in GiB', amount('memory', 'the usual share')),
        field('Time limit in hours', amount('hours', 'none')),
        field('Array of tasks', h('input', {name: 'array', placeholder: 'such as 1-100'})),
        field('Room', choice('room', 'any', rooms)),
        field('Image', choice('image', 'the head’s software', images))),
      h('button.primary', 'Submit'))];
  },
};
