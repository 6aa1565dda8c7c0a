// One job or task: why it waits, what it has used, and its output.
import {h} from './dom.js';
import {get, path, post, request} from './api.js';
import {bytes, count, duration, fromBase64, plain, when} from './format.js';
import {badge, button, card, empty, facts, field, form, heading, prose} from './parts.js';
import {jobTable, runTime, tally} from './jobs.js';

const mostShown = 100_000, mostRead = 32 << 20;

export const job = {
  under: 'jobs',
  title: ({query}) => `Job ${query.id}`,
  async load(visit) {
    const {id} = visit.query, detail = await get(path`/jobs/${id}`);
    // Of an array it shows the first task. Output that has ended begins again only with another run.
    const [shown, run] = detail.array ? [`${detail.id}_${parseInt(detail.array)}`, detail.exit_code] : [id, detail.attempts];
    visit.output ??= {text: '', broken: true};
    if (!document.hidden && (visit.output.broken || visit.output.over && visit.output.run !== run)) follow(shown, run, visit);
    return [detail, shown, ['pending', 'sleeping'].includes(detail.state) || detail.counts?.pending ? await get(path`/jobs/${id}/why`) : null];
  },
  view([j, shown, why], visit) {
    const {id} = visit.query, ended = j.exit_code !== null, whole = j.task === undefined;
    const action = (label, done, question) => button(label, () => (!question || confirm(question)) && visit.act(async () => {
      await post(path`/jobs/${id}/${label.toLowerCase()}`);
      return `Job ${id} ${done}.`;
    }), question && 'danger');
    return [
      heading([h('span.muted', id), h('span.name', j.name), badge(j.state)],
        whole && j.state === 'pending' && action('Hold', 'is held'),
        whole && j.state === 'held' && action('Release', 'may start'),
        (ended && j.state !== 'completed' || j.state === 'held' && j.attempts > 0) && action('Retry', 'will run again'),
        !ended && action('Cancel', 'is cancelled', `Cancel job ${id}?`)),
      why?.waits_for ? waiting(why) : j.reason && h('p.banner.warning', prose(j.reason)),
      h('section.card', h('pre.command', asTyped(j.command.map(plain))), facts({
        'Task of': !whole && h('a', {href: path`#/job?id=${j.id}`}, `job ${j.id}`), User: j.user, Tasks: j.counts && tally(j.counts),
        Node: j.node && h('a', {href: path`#/node?name=${j.node}`}, j.node), Directory: plain(j.dir), Image: j.image,
        Submitted: when(j.submitted), Started: j.started && when(j.started), Ended: ended && j.ended && when(j.ended), 'Exit code': ended && `${j.exit_code}`, Attempts: j.attempts,
        CPUs: j.cpus, Memory: j.memory_bytes && bytes(j.memory_bytes), 'Time limit': j.time_seconds && duration(j.time_seconds), 'Run time': runTime(j),
        'CPU time used': j.cpu_seconds && duration(j.cpu_seconds), 'Peak memory': j.peak_memory_bytes && bytes(j.peak_memory_bytes),
        'Last saved': j.saved && `${when(j.saved.at)}, ${bytes(j.saved.sent_bytes)}`,
      })),
      j.steps ? card('Steps', jobTable(j.steps)) : j.troubled && card('Tasks that did not complete', jobTable(j.troubled)),
      h('section.card',
        h('div.room-head', h('h2', j.array ? `Output of ${shown}` : 'Output'), j.array && form({}, ({task}) => location.hash = path`#/job?id=${j.id}_${task}`,
          field('Go to task', h('input', {name: 'task', type: 'number', min: 0, required: true})))),
        visit.output.cut && h('p.muted', prose(`this is only a part; \`nightgrid logs ${shown}\` prints it all.`)),
        visit.output.text ? h('div.output', {tabindex: 0}, h('pre', visit.output.text)) : empty(j.output ? `It goes to ${plain(j.output)}.` : 'None.')),
    ];
  },
};

const asTyped = words => words.length === 3 && words[0] === '/bin/sh' && words[1] === '-c' ? words[2]
  : words.map(word => /^[\w./=:-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`).join(' ');

const waiting = why => card('Why it waits', h('p', prose(why.waits_for), '.'),
  facts({'Tasks ahead': why.tasks_ahead, 'Expected start': why.expected_start && when(why.expected_start), 'Expected run time': why.expected_run_seconds && duration(why.expected_run_seconds)}),
  h('ul', why.refused.map(({reason, nodes}) => h('li', `${count(nodes.length, 'node')}: ${reason} `,
    h('span.muted', `(${nodes.slice(0, 4).join(', ')}${nodes.length > 4 ? ', …' : ''})`)))));

// follow keeps the end of a task's output in visit.output.
async function follow(ref, run, visit) {
  const output = visit.output = {text: visit.output.text, run}, decoders = {stdout: new TextDecoder(), stderr: new TextDecoder()};
  let unread = '', size = 0, drawing;
  try {
    const reader = (await request('GET', path`/jobs/${ref}/output?follow=true`, undefined, visit.leaving.signal)).body.pipeThrough(new TextDecoderStream()).getReader();
    for (let piece; !(piece = await reader.read()).done;) {
      const lines = (unread + piece.value).split('\n');
      unread = lines.pop();
      for (const event of lines.map(line => JSON.parse(line))) {
        if (event.begin) output.text = '';
        if (event.end) output.over = true;
        for (const name in decoders) output.text += decoders[name].decode(fromBase64(event[name] ?? ''), {stream: true});
      }
      if (output.text.length > mostShown) Object.assign(output, {cut: true, text: output.text.slice(-mostShown)});
      drawing ??= setTimeout(() => {
        drawing = null;
        if (visit.data) visit.draw();
      }, 100);
      if ((size += piece.value.length) > mostRead) {
        output.over = true;
        await reader.cancel();
      }
    }
  } catch {
    // The next load follows it again.
  }
  output.broken = !output.over;
}
