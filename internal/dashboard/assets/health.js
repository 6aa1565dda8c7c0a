// What `nightgrid doctor` finds, and the heads.
import {h} from './dom.js';
import {get} from './api.js';
import {number} from './format.js';
import {badge, button, card, heading, prose, table} from './parts.js';

const mostNamed = 12;

export const health = {
  every: 5000,
  title: () => 'Health',
  load: () => Promise.all([get('/doctor?quick=true'), get('/heads')]),
  view([quick, heads], visit) {
    // What only a look at the network finds stays until the next look.
    const survey = () => visit.act(async () => {
      const [all, usual] = [await get('/doctor'), await get('/doctor?quick=true')];
      visit.surveyed = all.filter(found => !usual.some(other => other.code === found.code));
      return visit.surveyed.length ? 'What was found on the network is listed first.' : 'Nothing is wrong on the network.';
    });
    const groups = [...Map.groupBy([...visit.surveyed ?? [], ...quick], f => `${f.code} ${f.cause}`)];
    return [
      heading('Health', button('Check the network too', survey)),
      groups.length === 0 && h('p.banner.good', 'Nothing is wrong.'),
      groups.map(([key, same]) => h('section.card.finding', {key},
        h('h2', badge(same[0].severity), same.slice(0, mostNamed).map(f => f.subject).join(', '), same.length > mostNamed && ` and ${number(same.length - mostNamed)} more`),
        h('p', prose(same[0].cause), '.'),
        h('p', h('strong', 'Next: '), prose(same[0].next), '.'))),
      card('Heads', table(['Name', 'Role', 'State', 'Addresses?'], heads.map(head =>
        [head.name, head.name, head.role, [badge(head.state), head.note && h('div.muted', head.note)], head.addresses?.join(', ')]))),
    ];
  },
};
