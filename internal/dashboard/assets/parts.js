// What several pages have.
import {h} from './dom.js';
import {sentence} from './format.js';

export const badge = state => h('span.badge', {class: state}, state.replaceAll('_', ' '));
export const empty = (...text) => h('p.empty', text);
export const card = (title, ...content) => h('section.card', h('h2', title), content);
export const heading = (title, ...beside) => h('div.heading', h('h1', title), h('div.actions', beside));
export const button = (label, onclick, kind) => h('button', {type: 'button', key: label, class: kind, onclick}, label);
export const field = (label, control) => h('label.field', h('span', label), control);
export const figure = (value, label, href) => h(href ? 'a.figure' : 'div.figure', {href}, h('strong', value), h('span', label));

// prose shows the head's `commands` as code.
export const prose = text => sentence(text).split('`').map((part, at) => at % 2 ? h('code', part) : part);

export const facts = pairs => h('dl.facts', Object.entries(pairs).filter(([, value]) => value).map(([name, value]) =>
  h('div', {key: name}, h('dt', name), h('dd', value))));

export const tabs = (label, choices) => h('nav.tabs', {'aria-label': label}, choices.map(([name, href, chosen]) =>
  h('a', {href, 'aria-current': chosen && 'true'}, name)));

// table leaves out on a phone the columns whose names end in ?.
export function table(columns, rows) {
  const width = at => ({class: columns[at].endsWith('?') && 'wide'});
  return h('table',
    h('thead', h('tr', columns.map((name, at) => h('th', {scope: 'col', ...width(at)}, name.replace('?', ''))))),
    h('tbody', rows.map(([key, ...cells]) => h('tr', {key}, cells.map((cell, at) => h('td', width(at), cell))))));
}

export const form = (props, submit, ...content) => h('form', {...props, onsubmit(event) {
  event.preventDefault();
  submit(Object.fromEntries(new FormData(event.target)));
}}, content);

export const legend = entries => h('ul.legend', entries.map(([kind, label]) => h('li', h('i', {class: kind}), label)));
