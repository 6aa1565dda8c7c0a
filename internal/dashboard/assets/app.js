// Sign-in, the frame around the pages, and the loop that keeps one current.
// A page has a title, load, which asks the head, and view, which draws the answer.
import {h, patch} from './dom.js';
import {get, path, request, session} from './api.js';
import {button, card, prose} from './parts.js';
import {rooms, teacher} from './rooms.js';
import {node} from './node.js';
import {jobs, submit} from './jobs.js';
import {job} from './job.js';
import {week} from './week.js';
import {night} from './night.js';
import {health} from './health.js';

const pages = new Map(Object.entries({rooms, teacher, node, jobs, submit, job, week, night, health}));
const menu = {rooms: 'Rooms', week: 'Week', jobs: 'Jobs', night: 'Last night', health: 'Health'};
const stored = () => JSON.parse(localStorage.getItem('login'));

// A visit lasts until the address changes.
class Visit {
  constructor(name, query, caller) {
    Object.assign(this, {name, query, caller, page: pages.get(name), leaving: new AbortController(), loads: 0});
  }

  async refresh() {
    clearTimeout(this.timer);
    const began = performance.now(), load = ++this.loads;
    const outcome = await this.load().then(data => ({data, trouble: null}), trouble => ({trouble}));
    if (this !== visit || load !== this.loads) return;
    Object.assign(this, outcome).draw();
    // A slow head is asked less often, and a hidden tab asks nothing.
    if (this.trouble?.status !== 401 && !document.hidden) {
      this.timer = setTimeout(() => this.refresh(), Math.max(this.page.every ?? 2000, this.trouble ? 0 : 8 * (performance.now() - began)));
    }
  }

  async load() {
    if (this.page !== teacher) this.caller ??= await get('/caller');
    return this.page.load(this);
  }

  // act does one thing at a time, and says what came of it.
  async act(work) {
    if (this.acting) return;
    Object.assign(this, {acting: true, said: null}).draw();
    this.said = await work().then(text => ({text}), refusal => ({text: refusal.message, failed: true}));
    this.acting = false;
    this.draw();
    if (this === visit) this.refresh();
  }

  draw() {
    if (this !== visit) return;
    const {page, trouble, said} = this, signedOut = trouble?.status === 401;
    document.title = `${signedOut ? 'Sign in' : page.title(this)} · Nightgrid`;
    patch(document.getElementById('app'), [
      h('header', h('a.brand', {href: page === teacher ? null : '#/rooms'}, h('img', {src: '/assets/icon.svg', alt: ''}), 'Nightgrid'),
        this.caller && page !== teacher && !signedOut && navigation(this)),
      h('main', {key: this.name, class: this.name, tabindex: -1, 'aria-busy': this.acting && 'true'},
        h('div', {role: 'alert'}, !signedOut && (trouble || session.notice) &&
          h('p.banner', {class: trouble ? 'problem' : 'warning'}, prose(trouble?.message ?? session.notice))),
        signedOut ? signIn(page) : (this.data || page === teacher) && page.view(this.data, this)),
      h('div.said', {role: 'status'}, said?.text && h('p', {class: said.failed && 'problem'}, h('span', said.failed ? prose(said.text) : said.text),
        button('Close', () => Object.assign(this, {said: null}).draw(), 'quiet'))),
    ]);
  }
}

const navigation = ({name, page, caller}) => [
  h('nav', {'aria-label': 'Pages'}, Object.entries(menu).filter(([to]) => caller.admin || to !== 'health').map(([to, label]) =>
    h('a', {href: `#/${to}`, 'aria-current': to === (page.under ?? name) && 'page'}, label))),
  h('div.user', h('span', caller.user), button('Sign out', signOut, 'quiet')),
];

const signIn = page => h('div.narrow', page === teacher
  ? card('This link no longer works', h('p', 'Ask whoever looks after the computers for a new one. To use a PC now, press a key on its keyboard.'))
  : card('Sign in', h('p', 'Run this on the head, and open the link that it prints:'), h('pre', 'nightgrid dashboard')));

// The token is kept until the head has revoked it, so that a failure can be tried again.
const signOut = () => visit.act(async () => {
  await request('DELETE', path`/logins/${stored()?.name}`);
  localStorage.removeItem('login');
  arrive();
});

let visit;

function arrive() {
  const [, name, search] = location.hash.match(/^#\/([^?]*)\??(.*)/) ?? [];
  const query = Object.fromEntries(new URLSearchParams(search)), last = visit;
  if (name === 'sign-in') localStorage.setItem('login', JSON.stringify({token: query.token, name: query.name}));
  if (!pages.has(name)) {
    history.replaceState(null, '', '#/rooms');
    return arrive();
  }
  // A teacher's token stays in the address, to be bookmarked, and signs nobody in.
  const token = ((name === 'teacher' ? query : stored())?.token ?? '').replace(/[^\w.-]/g, '');
  last?.leaving.abort();
  clearTimeout(last?.timer);
  visit = new Visit(name, query, token === session.token ? last?.caller : null);
  session.token = token;
  if (name !== last?.name) {
    visit.draw();
    scrollTo(0, 0);
    if (last) document.querySelector('main').focus({preventScroll: true});
  }
  visit.refresh();
}

addEventListener('hashchange', arrive);
document.addEventListener('visibilitychange', () => {
  if (!document.hidden) return visit.refresh();
  // A browser has six connections to a head, and tabs that follow output must not use them up.
  visit.leaving.abort();
  visit.leaving = new AbortController();
});
arrive();
